"""The last collectives of each class of rank, lined up by their numbers."""

from collections import defaultdict
from collections.abc import Mapping

from rankle.analysis.findings import phrases
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Matches, first_difference
from rankle.analysis.operations.table import Lane, Operation
from rankle.model.pictures import Cell, Column, Timeline
from rankle.model.report import Report, Verdict
from rankle.model.wording import name_ranks

_MOST_GROUPS, _MOST_CLASSES, _ROWS_BEFORE, _ROWS_AFTER = 3, 5, 4, 2


def timelines_of(job: Job, matches: Matches, report: Report) -> tuple[Timeline, ...]:
    """First the groups whose members have parted ways, and of those the culprits'."""
    culprits = set(report.findings[0].culprit_ranks if report.findings else ())
    # In a job that moves, ranks are read at different moments.
    moves = report.verdict is Verdict.HEALTHY
    groups = []
    for lanes in matches.numbered:
        channel, reach = next(iter(lanes.values())).channel, matches.table.reach
        members = (r for r in channel.members or lanes if (channel.library, r) in reach)
        group, known = channel.name or "", {r: lanes.get(r) or Lane(channel) for r in members}
        if known:
            groups.append((group, known, None if moves else _parting(known)))
    groups.sort(key=lambda g: (g[2] is None, culprits.isdisjoint(g[1]), -len(g[1])))
    shown = [each for each in groups[:_MOST_GROUPS] if each[2] is not None] or groups[:1]
    return tuple(_timeline(job, *each, culprits) for each in shown)


def _parting(lanes: Mapping[int, Lane]) -> int | None:
    if (number := first_difference(lanes)) is not None:
        return number
    numbers = (n for each in lanes.values() for n in each.operations if isinstance(n, int))
    lasts = {lane.last for lane in lanes.values()}
    return max(min(lasts) + 1, min(numbers)) if len(lasts) > 1 else None


def _timeline(
    job: Job, group: str, lanes: Mapping[int, Lane], parting: int | None, culprits: set[int]
) -> Timeline:
    last = max(lane.last for lane in lanes.values())
    middle = last if parting is None else parting
    numbers = tuple(range(max(1, middle - _ROWS_BEFORE), min(last, middle + _ROWS_AFTER) + 1))
    classes: dict[tuple[Cell, ...], list[int]] = defaultdict(list)
    for rank, lane in lanes.items():
        cells = (_cell(lane.operations.get(n), is_kept=n > lane.last) for n in numbers)
        classes[tuple(cells)].append(rank)
    ordered = sorted(classes.items(), key=lambda c: (culprits.isdisjoint(c[1]), -len(c[1])))
    columns = tuple(
        Column(name_ranks(ranks), not culprits.isdisjoint(ranks), cells)
        for cells, ranks in ordered[:_MOST_CLASSES]
    )
    name = phrases.group_name(group, job.ranks[next(iter(lanes))])
    return Timeline(name, numbers, columns, parting, len(ordered) - len(columns))


def _cell(call: Operation | None, *, is_kept: bool) -> Cell:
    if call is None:
        return Cell("", is_known=is_kept)
    return Cell(call.name, call.passes, call.finished)
