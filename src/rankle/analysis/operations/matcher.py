"""The ranks' recorded collectives, lined up by group and sequence number."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rankle.analysis.graph.nodes import Difference, Mismatch, Side
from rankle.frameworks import torch
from rankle.model.ranks import Ranks
from rankle.model.snapshot import Collective

if TYPE_CHECKING:
    from rankle.analysis.job.index import Job

_StreamKey = tuple[str, str]
"""A group and a backend. A group with two backends numbers their calls apart."""


@dataclass(slots=True)
class Stream:
    calls: dict[int, Collective] = field(default_factory=dict)
    last: int = 0
    renewals: int = 0


_NO_CALLS = Stream()


class Ledger:
    def __init__(self, job: "Job") -> None:
        self._job = job
        events = job.snapshot.events
        self._cut_short = {event.rank for event in events if event.kind == "recorder.incomplete"}
        self._streams: dict[int, dict[_StreamKey, Stream]] = {}
        for rank, process in job.ranks.items():
            if process.history is None:
                continue
            streams = self._streams[rank] = defaultdict(Stream)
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

    def _stream(self, rank: int, like: Collective) -> Stream:
        return self._streams.get(rank, {}).get((like.group, like.backend), _NO_CALLS)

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

    def groups(self) -> Iterator[tuple[str, dict[int, Stream]]]:
        """Each group's name, and the calls of those of its members that have made any."""
        groups: dict[tuple[_StreamKey, Hashable], dict[int, Stream]] = defaultdict(dict)
        for rank, streams in self._streams.items():
            for key, stream in streams.items():
                members = self._job.members(self._job.ranks[rank], key[0])
                groups[key, (stream.renewals, members and (members[0], len(members)))][rank] = (
                    stream
                )
        return ((key[0], streams) for (key, _), streams in groups.items())

    def mismatches(self) -> Iterator[tuple[Mismatch, dict[int, Collective]]]:
        """The first in each group, finished or not, with each rank's side of it."""
        return filter(None, (first_mismatch(streams) for _, streams in self.groups()))


def first_mismatch(streams: Mapping[int, Stream]) -> tuple[Mismatch, dict[int, Collective]] | None:
    for sequence in _unlike(streams.values()):
        sides = {rank: s.calls[sequence] for rank, s in streams.items() if sequence in s.calls}
        if mismatch := compare(sides, {}):
            return mismatch, sides
    return None


def _unlike(streams: Iterable[Stream]) -> list[int]:
    """The numbers at which the calls are not all alike. Alike ranks share their very objects."""
    distinct = {id(call): call for stream in streams for call in stream.calls.values()}
    kinds = {(c.sequence, c.operation, c.shapes, c.dtypes) for c in distinct.values()}
    return sorted(number for number, n in Counter(kind[0] for kind in kinds).items() if n > 1)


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
                    Ranks(ranks),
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
