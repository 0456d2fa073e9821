"""The report as text: the verdict and the line, then the chain of waits, then the fix."""

from collections.abc import Iterator
from typing import TextIO

from rich.console import Console
from rich.text import Text

from rankle.model.report import Blame, Finding, Report, Stack, Verdict
from rankle.model.searches import FailureGroup, FuzzFinding, FuzzReport, HuntFinding
from rankle.model.wording import name_ranks, printable, skipped_by_call
from rankle.render import phrases
from rankle.render.phrases import location

_COLOURS = {
    Verdict.DEADLOCK: "bold red",
    Verdict.FAILURE: "bold red",
    Verdict.STALL: "bold yellow",
    Verdict.INCONCLUSIVE: "bold yellow",
    Verdict.HEALTHY: "bold green",
}
_PLACES_SHOWN = 3
_OTHERS_SHOWN = 4
_CALLERS_SHOWN = 4
_LONGEST_SUMMARY = 160


def write_report(report: Report, stream: TextIO, *, stacks: bool = False) -> None:
    console = Console(file=stream, soft_wrap=True, force_terminal=stream.isatty())
    with console.capture() as captured:
        for line in _lines(report, stacks=stacks):
            console.print(line)
    encoding = stream.encoding or "utf-8"
    stream.write(captured.get().encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def _line(*parts: str | tuple[str, str]) -> Text:
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def _lines(report: Report, *, stacks: bool) -> Iterator[Text]:
    verdict = f"{report.verdict.value}: ", _COLOURS[report.verdict]
    yield _line(verdict, (report.summary, "bold"))
    if report.findings:
        yield from _finding(report.findings[0])
    others = tuple(each for each in report.findings[1:] if each.job == report.findings[0].job)
    if others and isinstance(others[0], FailureGroup):
        # Each is a failure of its own, and not a side of the first.
        for finding in others:
            yield from (Text(), _line(("also: ", "bold"), (finding.headline, "bold")))
            yield from _finding(finding)
        others = ()
    skipped = skipped_by_call(report) if isinstance(report, FuzzReport) else []
    remarks = (
        ("also: ", "bold", [_in_brief(each) for each in others], _OTHERS_SHOWN),
        ("warning: ", "bold yellow", [_warning(each) for each in report.warnings], _OTHERS_SHOWN),
        ("note: ", "bold", report.notes, None),
        ("unsupported: ", "bold", skipped, None),
        ("gap: ", "bold yellow", phrases.gap_sentences(report), 2 * _OTHERS_SHOWN),
    )
    if any(texts for _, _, texts, _ in remarks):
        yield Text()
    for label, style, texts, most in remarks:
        shown = texts if stacks else texts[:most]
        yield from (_line((label, style), text) for text in shown)
        if len(shown) < len(texts):
            yield _line((label, style), f"{len(texts) - len(shown)} more; see --stacks")
    if report.jobs:
        yield from (Text(), _line((phrases.jobs_title(report), "bold")))
        for cause, jobs in phrases.jobs_by_cause(report):
            yield _line("  ", (cause, "bold"))
            yield from (_line(f"    {job.name}: {job.summary[:_LONGEST_SUMMARY]}") for job in jobs)
    for host in report.recurring_hosts:
        yield _line(("host: ", "bold yellow"), phrases.recurring(host))
    for stack in report.stacks if stacks else ():
        yield from _stack(stack)


def _in_brief(finding: Finding) -> str:
    return finding.headline + (f" ({location(finding.places[0])})" if finding.places else "")


def _warning(finding: Finding) -> str:
    """There may be no finding above it, so it names its own culprit and fix."""
    return f"{_in_brief(finding)}; culprit: {phrases.culprits(finding)}; fix: {finding.help}"


def _finding(finding: Finding) -> Iterator[Text]:
    waiting = f"; waiting: {name_ranks(finding.waiting_ranks)}" if finding.waiting_ranks else ""
    basis = f"  [{finding.code}, {finding.certainty.value}]"
    yield _line("  culprit: ", (phrases.culprits(finding), "bold"), waiting, (basis, "dim"))
    if finding.job:
        yield _line("  job: ", finding.job)
    quoted = set()
    for place in finding.places[:_PLACES_SHOWN]:
        who = phrases.who_is_at(place)
        yield _line(("  --> ", "blue"), location(place), f" ({who})" if who else "")
        if place.source and location(place) not in quoted:
            quoted.add(location(place))
            yield _line("        ", (place.source, "cyan"))
    if finding.evidence:
        yield Text()
    for fact in finding.evidence:
        yield _line("  - ", fact)
    yield Text()
    yield _line("  ", ("fix: ", "bold green"), finding.help)
    if finding.blame not in (Blame.CODE, Blame.UNKNOWN):
        yield _line("  ", ("blame: ", "bold"), phrases.next_step(finding))
    if finding.exclude_command:
        yield _line("  ", ("exclude: ", "bold"), finding.exclude_command)
    if isinstance(finding, HuntFinding):
        yield from _hunted(finding)
    elif isinstance(finding, FuzzFinding):
        yield from _fuzzed(finding)


def _fuzzed(finding: FuzzFinding) -> Iterator[Text]:
    yield Text()
    yield _line((f"  {phrases.reduction(finding)}:", "bold"))
    for number, operation in enumerate(finding.operations, 1):
        yield _line(f"    {number}. {operation}")
    yield _line(("  reproducer: ", "bold"), phrases.reproducer(finding))
    yield _line(("  launch: ", "bold"), finding.launch)


def _hunted(finding: HuntFinding) -> Iterator[Text]:
    yield Text()
    for number, site in enumerate(finding.window):
        lead = ("  window: ", "bold") if number == 0 else "          "
        yield _line(lead, phrases.window(site, is_first=not number))
        for depth, place in enumerate(site.places[:_CALLERS_SHOWN]):
            yield _line(("  --> ", "blue") if depth == 0 else "      from ", location(place))
            if place.source and depth < 2:
                yield _line("        ", (place.source, "cyan"))
    yield _line(("  seen: ", "bold"), phrases.times_seen(finding))
    if finding.replay:
        yield _line(("  replay: ", "bold"), finding.replay)
        yield _line((f"          {phrases.replay_odds(finding)}", "dim"))


def _stack(stack: Stack) -> Iterator[Text]:
    yield Text()
    yield _line((stack.who, "bold"), f": {stack.doing}")
    for frame in stack.python:
        yield _line("    ", location(frame))
        if frame.source:
            yield _line("        ", (frame.source, "cyan"))
    for frame in stack.native:
        yield _line((f"    [native] {phrases.native_location(frame)}", "dim"))
