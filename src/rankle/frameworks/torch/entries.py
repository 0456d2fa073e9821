"""From a Flight Recorder's entries to calls, whether they lay in memory or in a dump."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

from rankle.frameworks import torch
from rankle.knowledge.framework import any_at, site
from rankle.model.snapshot import DEFAULT_GROUP, Collective
from rankle.model.threads import Frame

Source = TypeVar("Source")
MembersOf = Callable[[str], tuple[int, ...]]

KEPT = 128
_MOST_KEPT = 4096
_EXCHANGE = re.compile(r"(?:send|recv) \d+(?:->|<-)(\d{1,7})$")
_HOOKED = ("nccl2", "nccl-lazy")
"""The newer NCCL backends. A hook records for them, and numbers the parts of a batch apart."""
_BLOCKS = site(torch.C10D.file, "send", "recv")
_STARTS = site(torch.C10D.file, "isend", "irecv")
_BATCHES = site(torch.C10D.file, "batch_isend_irecv")


@dataclass(slots=True)
class Entry(Generic[Source]):
    """What is needed of every entry. The rest is decoded for the few that are kept."""

    source: Source
    group: str
    backend: str
    operation: str
    is_hooked: bool
    sequence: int
    exchanges: int
    point_to_point: bool
    finished: bool
    batch: int | None = None
    detached: bool = False
    turn: int | None = None

    @property
    def is_described(self) -> bool:
        """One part does not describe a batch, and only a scatter's root has real inputs."""
        return self.batch is None and self.operation != "scatter"

    @property
    def gathers_unevenly(self) -> bool:
        return self.operation == "all_gather" and self.backend == "nccl" and self.is_described

    def peer(self, members_of: MembersOf) -> int | None:
        """Global. The entry has the peer's number within the group."""
        if not (match := self.point_to_point and _EXCHANGE.match(self.operation)):
            return None
        index, members = int(match[1]), members_of(self.group)
        if self.group == DEFAULT_GROUP:
            return index
        return members[index] if index < len(members) else None

    def as_call(self, members_of: MembersOf, **details: Any) -> Collective:
        operation = self.operation
        if (peer := self.peer(members_of)) is not None:
            operation = f"{'send to' if operation.startswith('send') else 'recv from'} rank {peer}"
        sequence = self.exchanges if self.point_to_point else self.sequence
        if self.point_to_point:
            details.update(peer=peer, turn=self.turn, batch=self.batch, detached=self.detached)
        return Collective(
            *(self.group, sequence, operation, self.backend, self.finished, self.point_to_point),
            **details,
        )


@lru_cache(maxsize=4096)
def split_name(name: str) -> tuple[str, str, bool]:
    """'nccl2:_all_gather_base' gives the backend, the operation, and that a hook recorded it."""
    backend, _, operation = name.rpartition(":")
    operation = "barrier" if operation == "all_reduce_barrier" else operation.lstrip("_")
    return "nccl" if backend in _HOOKED else backend, operation, backend in _HOOKED


def fold_batches(entries: Sequence[Entry[Source]], *, wrapped: bool) -> list[Entry[Source]]:
    """The older NCCL backend follows a batch with one entry, `coalesced`, that has its state."""
    folded: list[Entry[Source]] = []
    open_batches: dict[str, list[Entry[Source]]] = {}
    for index, entry in enumerate(entries):
        batch, numbers = open_batches.get(entry.group), (entry.sequence, entry.exchanges)
        if not batch or (batch[0].sequence, batch[0].exchanges) != numbers:
            batch = open_batches[entry.group] = []
        if entry.operation != "coalesced":
            batch.append(entry)
            folded.append(entry)
            continue
        for part in batch:
            part.finished, part.batch = entry.finished, index
        # Alone at the start of the ring, it has lost the calls that give it its name.
        if not batch and (folded or not wrapped):
            folded.append(entry)
        del open_batches[entry.group]
    return _one_for_each_number(folded)


def _one_for_each_number(entries: list[Entry[Source]]) -> list[Entry[Source]]:
    kept: list[Entry[Source]] = []
    later: dict[tuple[str, str], Entry[Source]] = {}
    for entry in reversed(entries):
        if not entry.point_to_point and entry.backend != "gloo":
            following = later.get((entry.group, entry.backend))
            if following and following.sequence == entry.sequence:
                following.batch = entry.batch or 0
                continue
            # A communicator runs its calls in order, whether or not anyone noted their end.
            is_ordered = following and following.sequence > entry.sequence
            entry.finished |= bool(following and is_ordered and following.finished)
            later[entry.group, entry.backend] = entry
        kept.append(entry)
    return kept[::-1]


def renumber(entries: Sequence[Entry[Source]]) -> bool:
    """Releases before 2.6 count some sends among the collectives, so that ranks' numbers drift.

    Takes them out again, and returns whether there were any. A call that a graph has captured
    leaves a gap in the numbers too, but the send after it has raised the count of sends.
    """
    last: dict[tuple[str, str], tuple[int, int]] = {}
    drift: dict[tuple[str, str], int] = defaultdict(int)
    for entry in entries:
        key = entry.group, entry.backend
        # The ring may begin anywhere, but a group's first call has the number 1.
        sequence, exchanges = last.get(key, (0 if entry.sequence == 1 else entry.sequence, 0))
        last[key] = entry.sequence, entry.exchanges
        if entry.point_to_point:
            drift[key] += entry.sequence > sequence and entry.exchanges <= exchanges
        else:
            entry.sequence -= drift[key]
    return any(drift.values())


def relate_exchanges(
    entries: Sequence[Entry[Source]],
    frames_of: Callable[[Source], Sequence[Frame]],
    *,
    wrapped: bool,
) -> None:
    """Numbers the sends and receives of each pair, and finds which can be under way together."""
    turns = Counter[tuple[str, str, str]]()
    together: list[Entry[Source]] = []
    kind: Hashable = None
    for index, entry in enumerate(entries):
        if entry.point_to_point and not wrapped:
            turns[key := (entry.group, entry.backend, entry.operation)] += 1
            entry.turn = turns[key]
        if entry.finished or not entry.point_to_point or entry.batch is not None:
            together = []
            continue
        frames = frames_of(entry.source)
        is_async = any_at(frames, _STARTS) and not any_at(frames, _BLOCKS)
        if not (is_async if frames else entry.is_hooked):
            together = []
            continue
        is_batch = not frames or any_at(frames, _BATCHES)
        outer = itertools.dropwhile(lambda frame: not _BATCHES.matches(frame), frames)
        before, kind = kind, (is_batch, *itertools.islice(outer, 1, None))
        # Outside a batch each peer may have a stream of its own, on which its calls keep order.
        is_behind = not is_batch and any(_is_same_pair(entry, other) for other in together)
        if is_behind or kind != before:
            together = []
        entry.batch = together[0].batch if together else len(entries) + index
        entry.detached = not is_batch
        together.append(entry)


def _is_same_pair(one: Entry[Source], other: Entry[Source]) -> bool:
    peers = {match and match[1] for match in map(_EXCHANGE.match, (one.operation, other.operation))}
    return one.group == other.group and len(peers) == 1


def worth_keeping(
    entries: Sequence[Entry[Source]], most: int, issuer: Callable[[Source], Hashable]
) -> list[Entry[Source]]:
    """The latest, the oldest unfinished ones, and each issuer's last in each group."""
    lasts = {
        (e.group, e.backend, e.point_to_point and e.operation, issuer(e.source)): index
        for index, e in enumerate(entries)
    }
    unfinished = [index for index, entry in enumerate(entries) if not entry.finished]
    latest = range(len(entries))[-most:]
    kept = {*list(lasts.values())[:_MOST_KEPT], *unfinished[:_MOST_KEPT], *latest}
    return [entries[index] for index in sorted(kept)]
