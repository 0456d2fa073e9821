"""The report as Markdown, for a bug tracker. A job's text is escaped, or stands in a code block."""

import re
from collections.abc import Iterable, Iterator

from rankle.model.pictures import Cell, Pictures, Timeline
from rankle.model.report import Finding, Place, Report, Stack
from rankle.model.searches import FuzzFinding, FuzzReport, HuntFinding
from rankle.model.wording import listed, name_ranks, printable, skipped_by_call
from rankle.render import phrases

_MARKUP = re.compile(
    r"[\\`*\[\]<>&|#~$]|(?<![^\W_])_|_(?![^\W_])"
    r"|:(?=//|\w+:|\w+@)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?!\S)"
)
_MENTION = re.compile(r"@(?=\w)")
# Trackers take about 65,000 characters.
_MOST_FINDINGS, _MOST_PLACES, _MOST_GAPS, _MOST_STACKS, _MOST_FRAMES = 6, 4, 12, 10, 20
_MOST_JOBS = 60


def to_markdown(report: Report, pictures: Pictures) -> bytes:
    return ("\n\n".join(_blocks(report, pictures)) + "\n").encode()


def _plain(text: str) -> str:
    escaped = _MARKUP.sub(lambda match: "\\" + match[0], printable(text))
    # No escape keeps a tracker from notifying `@name`. A joiner, which is not seen, does.
    return _MENTION.sub("@&#8288;", escaped)


def _prose(text: str) -> str:
    pieces = phrases.pieces(text.strip())
    return "".join(f"`{piece}`" if is_code else _plain(piece) for piece, is_code in pieces)


def _fenced(lines: Iterable[str]) -> str:
    text = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_prose(item)}" for item in items)


def _blocks(report: Report, pictures: Pictures) -> Iterator[str]:
    yield f"## {report.verdict.value}: {_prose(report.summary)}"
    for kind, findings in (("findings", report.findings), ("warnings", report.warnings)):
        for number, finding in enumerate(findings[:_MOST_FINDINGS]):
            if kind == "warnings":
                yield f"### Warning: {_prose(finding.headline)}"
            elif number:
                yield f"### Also: {_prose(finding.headline)}"
            yield from _finding(finding)
        if (more := len(findings) - _MOST_FINDINGS) > 0:
            yield f"{more} more {kind} are in the JSON report."
    for timeline in pictures.timelines:
        yield from _timeline(timeline)
    skipped = skipped_by_call(report) if isinstance(report, FuzzReport) else []
    settings = [
        f"{each.name} is {listed([f'{value} on {ranks}' for value, ranks in each.values])}"
        for each in pictures.settings
    ]
    gaps = phrases.gap_sentences(report)[:_MOST_GAPS]
    moments = (f"{each.when} {each.what} ({each.part.value})" for each in report.timeline)
    sections = {
        "Timeline": list(moments) if report.timeline[1:] else [],
        "Jobs": [f"{job.name}: {job.summary} ({job.cause})" for job in report.jobs[:_MOST_JOBS]],
        "Hosts that recur": list(map(phrases.recurring, report.recurring_hosts[:_MOST_GAPS])),
        "Notes": list(report.notes),
        "Unsupported": skipped,
        "Settings that differ": settings,
    }
    for title, items in (*sections.items(), ("Gaps", gaps)):
        if items:
            yield from (f"### {title}", _list(items))
    if stacks := [stack for stack in report.stacks if not stack.idle][:_MOST_STACKS]:
        yield "### Stacks"
        yield _fenced(line for stack in stacks for line in _stack(stack))


def _finding(finding: Finding) -> Iterator[str]:
    waiting = f" **Waiting:** {name_ranks(finding.waiting_ranks)}." * bool(finding.waiting_ranks)
    basis = f"`{finding.code}`, {finding.certainty.value}"
    who = f"**{phrases.blame(finding)}:** {_plain(phrases.culprits(finding))}."
    yield f"{who}{waiting} ({_prose(basis)})"
    if finding.places:
        yield _fenced(_places(finding.places[:_MOST_PLACES]))
    yield f"**Fix:** {_prose(finding.help)}"
    yield f"**Blame:** {phrases.next_step(finding)}"
    if finding.exclude_command:
        yield _fenced([finding.exclude_command])
    if finding.evidence:
        yield _list(finding.evidence)
    if isinstance(finding, HuntFinding):
        for number, site in enumerate(finding.window):
            yield f"**Window:** {_prose(phrases.window(site, is_first=not number))}"
            yield _fenced(_places(site.places[:_MOST_PLACES]))
        yield f"**Seen:** {_plain(phrases.times_seen(finding))}"
        if finding.replay:
            yield from (f"**Replay:** {phrases.replay_odds(finding)}", _fenced([finding.replay]))
    elif isinstance(finding, FuzzFinding):
        yield f"**{phrases.reduction(finding).capitalize()}:**"
        yield "\n".join(f"{n}. {_plain(each)}" for n, each in enumerate(finding.operations, 1))
        yield f"**Reproducer:** {_plain(phrases.reproducer(finding))}"
        yield _fenced([finding.launch])


def _places(places: Iterable[Place]) -> Iterator[str]:
    for place in places:
        who = phrases.who_is_at(place)
        yield phrases.location(place) + f" ({who})" * bool(who)
        if place.source:
            yield f"    {place.source}"


def _timeline(timeline: Timeline) -> Iterator[str]:
    yield f"### Last collectives of {_prose(timeline.group)}"
    rows = [["Call", *(column.ranks for column in timeline.columns)]]
    rows.append(["---"] * len(rows[0]))
    for index, number in enumerate(timeline.numbers):
        label = f"**{number}: they part**" if number == timeline.parts_at else str(number)
        rows.append([label, *(_cell(column.cells[index]) for column in timeline.columns)])
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(cell: Cell) -> str:
    if not cell.operation:
        return "not issued" if cell.is_known else "not kept"
    return _plain(f"{cell.operation} {cell.detail}".strip()) + ", unfinished" * (not cell.finished)


def _stack(stack: Stack) -> Iterator[str]:
    yield f"{stack.who}: {stack.doing}"
    yield from (f"    {phrases.location(frame)}" for frame in stack.python[:_MOST_FRAMES])
    native = stack.native[: 4 if stack.python else _MOST_FRAMES // 2]
    yield from (f"    [native] {phrases.native_location(frame)[:160]}" for frame in native)
