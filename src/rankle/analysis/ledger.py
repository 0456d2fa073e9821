"""The ranks' recorded collectives, lined up by group and sequence number."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from rankle.analysis.job import Job
from rankle.analysis.nodes import Difference, Mismatch, Side
from rankle.knowledge import torch
from rankle.model.snapshot import Collective

_StreamKey = tuple[str, str]
"""A group and a backend. A group with two backends numbers their calls apart."""


@dataclass
class _Stream:
    calls: dict[int, Collective] = field(default_factory=dict)
    last: int = 0
    renewals: int = 0


class Ledger:
    def __init__(self, job: Job) -> None:
        self._job = job
        clues = job.snapshot.clues
        self._cut_short = {clue.rank for clue in clues if clue.kind == "recorder.incomplete"}
        self._streams: dict[int, dict[_StreamKey, _Stream]] = {}
        for rank, process in job.ranks.items():
            if process.history is None:
                continue
            streams = self._streams[rank] = defaultdict(_Stream)
            for call in process.history.calls:
                if call.point_to_point:
                    continue
                stream = streams[call.group, call.backend]
                # A group that is destroyed and made again keeps its name and counts from 1.
                # NCCL's coalesced calls repeat a number too, but they are not the first call.
                if call.sequence < stream.last or call.sequence == stream.last == 1:
                    stream.calls, stream.renewals = {}, stream.renewals + 1
                stream.calls[call.sequence], stream.last = call, call.sequence

    def knows(self, rank: int) -> bool:
        """Whether its history is whole, so that a call that is not in it was not made."""
        return rank in self._streams and rank not in self._cut_short

    def _stream(self, rank: int, like: Collective) -> _Stream:
        return self._streams.get(rank, {}).get((like.group, like.backend)) or _Stream()

    def last(self, rank: int, like: Collective) -> int:
        """The rank's last sequence number among calls that are numbered with `like`."""
        return self._stream(rank, like).last

    def counterpart(self, rank: int, call: Collective) -> Collective | None:
        return self._stream(rank, call).calls.get(call.sequence)

    def unfinished(self, rank: int) -> dict[str, list[Collective]]:
        """By group, oldest first."""
        found: dict[str, list[Collective]] = defaultdict(list)
        for stream in self._streams.get(rank, {}).values():
            for call in stream.calls.values():
                if not call.finished:
                    found[call.group].append(call)
        return dict(found)

    def mismatches(self) -> Iterator[tuple[Mismatch, dict[int, Collective]]]:
        """The first in each group, finished or not, with each rank's side of it."""
        groups: dict[Hashable, dict[int, _Stream]] = defaultdict(dict)
        for rank, streams in self._streams.items():
            for key, stream in streams.items():
                members = self._job.members(self._job.ranks[rank], key[0])
                groups[key, stream.renewals, members and (members[0], len(members))][rank] = stream
        for ranks in groups.values():
            for sequence in sorted({number for each in ranks.values() for number in each.calls}):
                sides = {r: s.calls[sequence] for r, s in ranks.items() if sequence in s.calls}
                if mismatch := compare(sides, {}):
                    yield mismatch, sides
                    break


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
