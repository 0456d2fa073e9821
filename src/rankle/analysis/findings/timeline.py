"""The course of a failure: what happened in which order, and which of it was the first cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Trait
from rankle.analysis.findings.fault import Fault
from rankle.analysis.grouping import grouped
from rankle.analysis.job.index import Job
from rankle.knowledge import catalog
from rankle.model.report import Moment, Part
from rankle.model.times import seconds_between
from rankle.model.wording import listed, name_ranks

_MOST_MOMENTS = 24
_LONGEST_QUOTE = 160


@dataclass(frozen=True)
class _Step:
    source: str
    order: float
    when: str
    who: int | str
    what: str
    part: Part


def timeline_of(job: Job, faults: Sequence[Fault]) -> tuple[Moment, ...]:
    if not faults or not (job.snapshot.has_endings or faults[0].events):
        return ()
    steps = sorted(_steps(job, faults), key=lambda step: (step.source, step.order))
    alike = list(grouped(((step.what, step.part), step) for step in steps).values())
    # A line without a time is no earlier than the one above it.
    times, latest = {}, dict[str, float]()
    start = next(filter(None, (step.when for step in steps)), "")
    for first, *_ in alike:
        if (seconds := seconds_between(start, first.when)) is not None:
            latest[first.source] = seconds
        times[first] = latest.get(first.source, float("-inf"))
    alike.sort(key=lambda group: times[group[0]])
    kept = sorted(alike, key=lambda group: group[0].part is not Part.FIRST_CAUSE)[:_MOST_MOMENTS]
    return tuple(_moment(group) for group in alike if any(group is each for each in kept))


def _steps(job: Job, faults: Sequence[Fault]) -> Iterator[_Step]:
    parts: dict[int, Part] = {}
    for fault in reversed(faults):
        is_known = bool(fault.culprits or fault.events) or not fault.code.has(Trait.NO_CAUSE)
        part = Part.FIRST_CAUSE if fault is faults[0] and is_known else Part.UNKNOWN
        parts |= dict.fromkeys(map(id, (*fault.ended, *fault.events[:1])), part)
    ended = [(each, each.ending) for each in job.snapshot.processes if each.ending]
    began = min((ending.at or 0 for _, ending in ended), default=0)
    for process, ending in ended:
        if not (ending.is_explained or process.exit_status):
            continue
        words, at = ending.last_words, ending.at or 0
        what = f"failed with `{_gist(words)}`" if words else phrases.ending(process.exit_status)
        when = f"+{at - began:.1f} s" if process.was_watched else ending.when
        who = phrases.process_name(process) if process.rank is None else process.rank
        part = parts.get(id(process), Part.CONSEQUENCE)
        yield _Step(process.source, ending.line or at, when, who, what, part)
    told = {process.rank for process, ending in ended if ending.last_words}
    for event in job.snapshot.events:
        if id(event) in parts or (event.rank not in told and catalog.symptom_in(event.text)):
            who = event.writer if event.rank is None else event.rank
            what, part = f"printed `{_gist(event.text)}`", parts.get(id(event), Part.CONSEQUENCE)
            yield _Step(event.source, event.line, event.when, who, what, part)


def _gist(words: str) -> str:
    return catalog.gist_of(words) if catalog.symptom_in(words) else words[:_LONGEST_QUOTE]


def _moment(steps: Sequence[_Step]) -> Moment:
    first, ranks = steps[0], [step.who for step in steps if isinstance(step.who, int)]
    others = dict.fromkeys(step.who for step in steps if isinstance(step.who, str))
    who = listed([*([name_ranks(ranks)] if ranks else []), *others], 3)
    where = f"{first.source}:{first.order:.0f}" if first.source and first.order else first.source
    return Moment(first.when, where, f"{who}: {first.what}", first.part)
