"""The ranks' recorded collectives, lined up by group and sequence number."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping

from rankle.analysis.job import Job
from rankle.analysis.nodes import Difference, Mismatch, Side
from rankle.knowledge import torch
from rankle.model.snapshot import Collective


class Ledger:
    def __init__(self, job: Job) -> None:
        self._calls: dict[int, dict[str, dict[int, Collective]]] = {}
        self._last: dict[tuple[int, str], int] = {}
        for rank, process in job.ranks.items():
            if process.history is None:
                continue
            groups = self._calls[rank] = defaultdict(dict)
            for call in process.history.calls:
                if call.point_to_point:
                    continue
                # A group that is destroyed and made again keeps its name and counts from 1.
                if call.sequence < self._last.get((rank, call.group), 0):
                    groups[call.group] = {}
                groups[call.group][call.sequence] = call
                self._last[rank, call.group] = call.sequence

    def knows(self, rank: int) -> bool:
        return rank in self._calls

    def last(self, rank: int, group: str) -> int:
        return self._last.get((rank, group), 0)

    def call(self, rank: int, group: str, sequence: int) -> Collective | None:
        return self._calls.get(rank, {}).get(group, {}).get(sequence)

    def unfinished(self, rank: int) -> dict[str, list[Collective]]:
        """By group, oldest first."""
        groups = self._calls.get(rank, {}).items()
        found = {name: [c for c in calls.values() if not c.finished] for name, calls in groups}
        return {name: calls for name, calls in found.items() if calls}


def compare(calls: Mapping[int, Collective], roots: Mapping[int, int]) -> Mismatch | None:
    """`calls` are the ranks' sides of one collective; `roots`, the roots that they name."""
    first = next(iter(calls.values()))
    aspects: tuple[tuple[Difference, Callable[[int], Hashable | None]], ...] = (
        (Difference.OPERATION, lambda rank: calls[rank].operation),
        (Difference.DTYPE, lambda rank: torch.agreed_dtype(calls[rank])),
        (Difference.SIZE, lambda rank: torch.agreed_size(calls[rank])),
        (Difference.ROOT, roots.get),
    )
    for difference, aspect in aspects:
        camps: dict[Hashable, list[int]] = defaultdict(list)
        for rank in calls:
            if (value := aspect(rank)) is not None:
                camps[value].append(rank)
        if len(camps) > 1:
            sides = (
                Side(
                    tuple(ranks),
                    calls[ranks[0]].operation,
                    _detail(difference, value, calls[ranks[0]]),
                )
                for value, ranks in camps.items()
            )
            return Mismatch(difference, first.group, first.sequence, tuple(sides))
    return None


def _detail(difference: Difference, value: Hashable, call: Collective) -> str:
    if difference is Difference.ROOT:
        return f"root {value}"
    if difference is Difference.OPERATION:
        return ""
    shapes = " ".join(str(list(shape)) for shape in call.shapes[:3])
    return f"{call.dtypes[0] if call.dtypes else ''} {shapes}".strip()
