"""The report as text: the verdict and the line, then the chain of waits, then the fix."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import TextIO

from rich.console import Console
from rich.text import Text

from rankle.model.report import Finding, Place, Report, Stack, Verdict
from rankle.model.searches import FailureGroup, FuzzFinding, FuzzReport, HuntFinding
from rankle.model.threads import Frame
from rankle.model.wording import duration, listed, name_ranks, name_rate, printable, skipped_by_call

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
    others = report.findings[1:]
    if others and isinstance(others[0], FailureGroup):
        # Each is a failure of its own, and not a side of the first.
        for finding in others:
            yield Text()
            yield _line(("also: ", "bold"), (finding.headline, "bold"))
            yield from _finding(finding)
        others = ()
    skipped = skipped_by_call(report) if isinstance(report, FuzzReport) else []
    if others or report.notes or report.gaps or skipped:
        yield Text()
    for finding in others if stacks else others[:_OTHERS_SHOWN]:
        where = f" ({_location(finding.places[0])})" if finding.places else ""
        yield _line(("also: ", "bold"), finding.headline + where)
    if len(others) > _OTHERS_SHOWN and not stacks:
        yield _line(("also: ", "bold"), f"{len(others) - _OTHERS_SHOWN} more; see --stacks")
    for note in report.notes:
        yield _line(("note: ", "bold"), note)
    for line in skipped:
        yield _line(("unsupported: ", "bold"), line)
    yield from _gaps(report, everything=stacks)
    for stack in report.stacks if stacks else ():
        yield from _stack(stack)


def _finding(finding: Finding) -> Iterator[Text]:
    culprits = name_ranks(finding.culprit_ranks) if finding.culprit_ranks else "none named"
    waiting = f"; waiting: {name_ranks(finding.waiting_ranks)}" if finding.waiting_ranks else ""
    basis = f"  [{finding.code}, {finding.certainty.value}]"
    yield _line("  culprit: ", (culprits, "bold"), waiting, (basis, "dim"))
    quoted = set()
    for place in finding.places[:_PLACES_SHOWN]:
        ranks = name_ranks(place.ranks) if place.ranks else None
        who = ", ".join(filter(None, [ranks, place.thread]))
        yield _line(("  --> ", "blue"), _location(place), f" ({who})" if who else "")
        if place.source and _location(place) not in quoted:
            quoted.add(_location(place))
            yield _line("        ", (place.source, "cyan"))
    if finding.evidence:
        yield Text()
    for fact in finding.evidence:
        yield _line("  - ", fact)
    yield Text()
    yield _line("  ", ("fix: ", "bold green"), finding.help)
    if isinstance(finding, HuntFinding):
        yield from _hunted(finding)
    elif isinstance(finding, FuzzFinding):
        yield from _fuzzed(finding)


def _fuzzed(finding: FuzzFinding) -> Iterator[Text]:
    yield Text()
    yield _line(("  reduced to:" if finding.reduced else "  not fully reduced in time:", "bold"))
    for number, operation in enumerate(finding.operations, 1):
        yield _line(f"    {number}. {operation}")
    rate = finding.reproducer_rate
    odds = name_rate(rate) if rate else "there was no time to run it"
    yield _line(("  reproducer: ", "bold"), f"{_short_path(finding.reproducer)}; {odds}")
    yield _line(("  launch: ", "bold"), finding.launch)


def _hunted(finding: HuntFinding) -> Iterator[Text]:
    yield Text()
    for number, site in enumerate(finding.window):
        lead = ("  window: ", "bold") if number == 0 else "          "
        joint = "and" if number else "it fails when"
        yield _line(lead, f"{joint} {site.what}, for {duration(site.pause_seconds)}")
        for depth, place in enumerate(site.places[:_CALLERS_SHOWN]):
            yield _line(("  --> ", "blue") if depth == 0 else "      from ", _location(place))
            if place.source and depth < 2:
                yield _line("        ", (place.source, "cyan"))
    seen = f"in {finding.count} disturbed run{'s' * (finding.count > 1)}"
    seen = seen if finding.count else "only undisturbed"
    yield _line(("  seen: ", "bold"), f"{seen}; the first is in {_short_path(finding.folder)}")
    if finding.replay:
        yield _line(("  replay: ", "bold"), finding.replay)
        rate = finding.replay_rate
        odds = f"with this seed {name_rate(rate)}" if rate else "this seed has failed once"
        yield _line((f"          a replay is likely to fail, not certain: {odds}", "dim"))


def _location(place: Place | Frame) -> str:
    if not place.file:
        return place.function
    return f"{_short_path(place.file)}{f':{place.line}' if place.line else ''} in {place.function}"


def _short_path(path: str) -> str:
    try:
        return path.removeprefix(os.getcwd().rstrip("/") + "/") if os.getcwd() != "/" else path
    except OSError:
        return path


def _gaps(report: Report, *, everything: bool) -> Iterator[Text]:
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for gap in report.gaps:
        alike[gap.why, gap.help].append(gap.what)
    shown = list(alike.items())[: None if everything else 2 * _OTHERS_SHOWN]
    for (why, advice), subjects in shown:
        yield _line(("gap: ", "bold yellow"), f"{listed(subjects, 2)}: {why}; {advice}")
    if len(shown) < len(alike):
        yield _line(("gap: ", "bold yellow"), f"{len(alike) - len(shown)} more; see --stacks")


def _stack(stack: Stack) -> Iterator[Text]:
    yield Text()
    yield _line((stack.who, "bold"), f": {stack.doing}")
    for frame in stack.python:
        yield _line("    ", _location(frame))
        if frame.source:
            yield _line("        ", (frame.source, "cyan"))
    for frame in stack.native:
        library = f" ({os.path.basename(frame.library)})" if frame.library else ""
        yield _line((f"    [native] {_location(frame)}{library}", "dim"))
