"""The last collectives of each class of rank, lined up by their numbers."""

from collections import defaultdict
from collections.abc import Mapping

from rankle.analysis.findings import phrases
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Stream, first_mismatch
from rankle.model.pictures import Cell, Column, Timeline
from rankle.model.report import Report, Verdict
from rankle.model.snapshot import Collective
from rankle.model.wording import name_ranks

_MOST_GROUPS, _MOST_CLASSES, _ROWS_BEFORE, _ROWS_AFTER = 3, 5, 4, 2


def timelines_of(job: Job, report: Report) -> tuple[Timeline, ...]:
    """First the groups whose members have parted ways, and of those the culprits'."""
    culprits = set(report.findings[0].culprit_ranks if report.findings else ())
    # In a job that moves, ranks are read at different moments.
    moves = report.verdict is Verdict.HEALTHY
    groups = []
    for group, streams in job.ledger.groups():
        members = job.members(job.ranks[next(iter(streams))], group) or tuple(streams)
        known = {rank: streams.get(rank, Stream()) for rank in members if job.ledger.knows(rank)}
        if known:
            groups.append((group, known, None if moves else _parting(known)))
    groups.sort(key=lambda g: (g[2] is None, culprits.isdisjoint(g[1]), -len(g[1])))
    shown = [each for each in groups[:_MOST_GROUPS] if each[2] is not None] or groups[:1]
    return tuple(_timeline(job, *each, culprits) for each in shown)


def _parting(streams: Mapping[int, Stream]) -> int | None:
    if mismatch := first_mismatch(streams):
        return mismatch[0].sequence
    lasts = {stream.last for stream in streams.values()}
    return (
        max(min(lasts) + 1, min(min(s.calls) for s in streams.values() if s.calls))
        if len(lasts) > 1
        else None
    )


def _timeline(
    job: Job, group: str, streams: Mapping[int, Stream], parting: int | None, culprits: set[int]
) -> Timeline:
    last = max(stream.last for stream in streams.values())
    middle = last if parting is None else parting
    numbers = tuple(range(max(1, middle - _ROWS_BEFORE), min(last, middle + _ROWS_AFTER) + 1))
    classes: dict[tuple[Cell, ...], list[int]] = defaultdict(list)
    for rank, stream in streams.items():
        cells = (_cell(stream.calls.get(n), is_kept=n > stream.last) for n in numbers)
        classes[tuple(cells)].append(rank)
    ordered = sorted(classes.items(), key=lambda c: (culprits.isdisjoint(c[1]), -len(c[1])))
    columns = tuple(
        Column(name_ranks(ranks), not culprits.isdisjoint(ranks), cells)
        for cells, ranks in ordered[:_MOST_CLASSES]
    )
    name = phrases.group_name(group, job.ranks[next(iter(streams))])
    return Timeline(name, numbers, columns, parting, len(ordered) - len(columns))


def _cell(call: Collective | None, *, is_kept: bool) -> Cell:
    if call is None:
        return Cell("", is_known=is_kept)
    shapes = " ".join(str(list(shape)) for shape in call.shapes[:2])
    return Cell(call.operation, " ".join([*call.dtypes[:1], shapes]).strip(), call.finished)
