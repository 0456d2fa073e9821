"""Fills the table of operations from the ranks' recorded calls."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from rankle.analysis.grouping import grouped
from rankle.analysis.job.index import Job
from rankle.analysis.operations.table import (
    Agreed,
    Channel,
    Lane,
    Operation,
    Pairing,
    Queue,
    Queued,
    Reach,
    Table,
)
from rankle.knowledge import catalog
from rankle.model.snapshot import Collective, History, Process
from rankle.model.threads import CallKind

HISTORY = "history"
# Gathers, scatters and all-to-alls may be uneven, and so may the list forms of the others.
_SAME_SIZE = (
    *("all_reduce", "broadcast", "reduce", "all_gather_base", "reduce_scatter_base"),
    *("all_gather_into_tensor_coalesced", "reduce_scatter_tensor_coalesced"),
)
# On some ranks these can finish before every other rank has issued them.
_ONE_WAY = ("broadcast", "reduce", "gather", "scatter", "send")

_Pair = tuple[str, str, int, int]
"""A group and a backend, the sender and the receiver."""


def from_histories(job: Job) -> Table:
    histories = _Histories(job)
    recorded_ranks = {rank: each.history for rank, each in job.ranks.items() if each.history}
    for rank, history in recorded_ranks.items():
        histories.add(rank, job.ranks[rank], history)
    histories.pair_exchanges()
    for rank, history in recorded_ranks.items():
        histories.enqueue(rank, history)
    if counters := [(r, *each) for r, h in recorded_ranks.items() for each in h.counters]:
        histories.add_counters(counters)
    return histories.table


def cut_short(job: Job) -> set[int | None]:
    """The ranks that may have issued later calls than their histories hold."""
    return {event.rank for event in job.snapshot.events if event.kind == "recorder.incomplete"}


def recorded(call: Collective) -> Operation:
    name = call.operation.partition(" ")[0] if call.point_to_point else call.operation
    agreed, passes, queue = _kind(name, call.backend, call.shapes, call.dtypes, call.output_size)
    operation = Operation(
        *(name, call.sequence, agreed, passes, call.finished, name not in _ONE_WAY, queue),
        *(call.place, call.timeout, call.issued_at),
    )
    if call.finished:
        return operation
    return replace(
        operation, started=call.started, batch=call.batch, detached=call.detached, stack=call.stack
    )


@lru_cache(maxsize=4096)
def _kind(
    name: str,
    backend: str,
    shapes: tuple[tuple[int, ...], ...],
    dtypes: tuple[str, ...],
    gathered: int | None,
) -> tuple[Agreed, str, Queue | None]:
    same_size = shapes and name in (*_SAME_SIZE, *catalog.backend_named(backend).same_size)
    size = sum(map(math.prod, shapes)) if same_size else gathered
    passes = " ".join([*dtypes[:1], *(str(list(shape)) for shape in shapes[:3])])
    passes += f" for {gathered:,} elements in all" if gathered else ""
    # A history does not say which of a device's streams a call is on.
    queue = Queue(backend, observed=False) if catalog.is_on_device(backend) else None
    return Agreed(dtype=next(iter(dtypes), None), size=size), passes, queue


class _Histories:
    def __init__(self, job: Job) -> None:
        self._job, self.table = job, Table()
        self._cut_short = cut_short(job)
        self._lanes: dict[Hashable, Lane] = {}
        self._exchanges: dict[_Pair, dict[int, list[Collective]]] = {}
        self._paired: dict[tuple[int, int], Queued] = {}
        """By rank and the id of its call."""
        self._reopened: dict[int, set[int]] = defaultdict(set)
        """By rank, the ids of calls that are recorded as finished and cannot be."""

    def add(self, rank: int, process: Process, history: History) -> None:
        # A group with two backends numbers their calls apart.
        apart = grouped(((c.group, c.backend), c) for c in history.calls if not c.point_to_point)
        lanes = (self._lane(rank, process, calls) for calls in apart.values())
        self.table.lanes[rank] = {lane.channel.key: lane for lane in lanes}
        if rank in self._cut_short:
            return
        self.table.reach[HISTORY, rank] = Reach.RECENT if history.wrapped else Reach.WHOLE
        for call in () if history.ends_unknown and history.wrapped else history.calls:
            # On a host, the thread stays in a send or a receive, and its stack shows that.
            if (
                (peer := call.peer) is not None
                and peer != rank
                and catalog.is_on_device(call.backend)
            ):
                ends = (rank, peer) if call.operation.startswith("send") else (peer, rank)
                sides = self._exchanges.setdefault((call.group, call.backend, *ends), {})
                sides.setdefault(rank, []).append(call)

    def _lane(self, rank: int, process: Process, calls: Sequence[Collective]) -> Lane:
        """Alike ranks share their very calls, and so get one lane."""
        group, backend = calls[0].group, calls[0].backend
        members = self._job.members(process, group)
        # A history lacks the root, which the call on the stack has.
        inside = (c for _, c in self._job.calls.get(rank, ()) if c.kind is CallKind.COLLECTIVE)
        root = next((call.peer for call in inside if call.group == group), None)
        if (key := (id(members), root, *map(id, calls))) not in self._lanes:
            lane = self._lanes[key] = Lane(Channel(HISTORY, group, members, Pairing.ORDER, backend))
            for call in calls:
                # A group that is destroyed and made again keeps its name and counts from 1.
                # Coalesced calls repeat a number too, but they are not the first call.
                if call.sequence < lane.last or call.sequence == lane.last == 1:
                    lane.operations, lane.renewals, lane.done = {}, lane.renewals + 1, 0
                lane.operations[call.sequence], lane.last = recorded(call), call.sequence
                lane.done = call.sequence if call.finished else lane.done
            if root is not None and not (last := lane.operations[lane.last]).finished:
                lane.operations[lane.last] = replace(last, agreed=replace(last.agreed, root=root))
        return self._lanes[key]

    def pair_exchanges(self) -> None:
        """Each direction between two ranks is a channel, on which they are paired in order."""
        for (group, backend, *ends), sides in self._exchanges.items():
            is_counted = all(self.table.reach.get((HISTORY, r)) is Reach.WHOLE for r in ends)
            is_counted &= all(call.turn for calls in sides.values() for call in calls)
            is_open = is_counted and self._reopen(sides, *ends)
            if not is_open and all(call.finished for calls in sides.values() for call in calls):
                continue
            pair = tuple(ends)
            channel = Channel(HISTORY, group, pair, Pairing.PEER, backend, pair, "", is_counted)
            for rank, other in (pair, pair[::-1]):
                if (HISTORY, rank) not in self.table.reach:
                    continue
                lane = self.table.lanes[rank][channel.key] = Lane(channel)
                calls = sides.get(rank, [])
                if not is_counted:
                    lane.last = lane.done = int(_has_answered(calls, sides.get(other, [])))
                    calls = [call for call in calls if not call.finished]
                for own in calls:
                    is_reopened = id(own) in self._reopened.get(rank, ())
                    call = replace(own, finished=False) if is_reopened else own
                    lane.last = (call.turn or 0) if is_counted else lane.last + 1
                    lane.done = lane.last if call.finished else lane.done
                    lane.operations[lane.last] = replace(recorded(call), key=lane.last)
                    self._paired[rank, id(own)] = channel, lane.operations[lane.last]

    def _reopen(self, sides: dict[int, list[Collective]], sender: int, receiver: int) -> bool:
        """Some recorders close a batch at once. But nothing is received before it is sent."""
        ends = [self._job.ranks[rank] for rank in (sender, receiver)]
        if not all(
            each.was_watched and each.history and not each.history.advanced for each in ends
        ):
            return False
        sent = max((call.turn or 0 for call in sides.get(sender, ())), default=0)
        early = [id(c) for c in sides.get(receiver, ()) if c.finished and (c.turn or 0) > sent]
        self._reopened[receiver].update(early)
        return bool(early)

    def enqueue(self, rank: int, history: History) -> None:
        if rank in self._cut_short or history.ends_unknown:
            return
        pending, passed, reopened = [], set(), self._reopened.get(rank, ())
        for call in reversed(history.calls):
            if call.finished and id(call) not in reopened:
                if not (reopened and call.point_to_point):
                    passed.add(call.backend)
            # A rank whose calls go on is not held up by their order.
            elif not history.advanced or call.backend in history.still:
                pending.append((call, call.backend in passed))
        for call, is_overtaken in reversed(pending):
            if (queued := self._queued(rank, call)) and queued[1].queue:
                if is_overtaken:
                    self.table.overtaken[rank].append(queued)
                else:
                    self.table.enqueue(rank, *queued)

    def _queued(self, rank: int, call: Collective) -> Queued | None:
        if call.point_to_point:
            return self._paired.get((rank, id(call)))
        lane = self.table.lanes[rank][HISTORY, call.group, call.backend, None]
        operation = lane.operations.get(call.sequence)
        return (lane.channel, operation) if operation else None

    def add_counters(self, counters: Sequence[tuple[int, str, int]]) -> None:
        """One may be a count of sends, so it is believed only where it fits what others wait in."""
        awaited = grouped((x.channel.name, x) for x in self._lanes.values() if x.unfinished)
        spans = {
            group: range(min(map(_before_unfinished, lanes)), max(x.last for x in lanes) + 1)
            for group, lanes in awaited.items()
        }
        for rank, group, number in counters:
            if group not in spans or (HISTORY, rank) not in self.table.reach:
                continue
            channel, lanes = awaited[group][0].channel, self.table.lanes[rank]
            if (own := lanes.get(channel.key)) is None and number in spans[group]:
                lanes[channel.key] = Lane(channel, last=number, done=number)
            elif own and own.unfinished and number == _before_unfinished(own):
                own.done = number


def _before_unfinished(lane: Lane) -> int:
    first = lane.unfinished[0].key
    return first - 1 if isinstance(first, int) else 0


def _has_answered(mine: Sequence[Collective], theirs: Sequence[Collective]) -> bool:
    """Whether my last finished call is the partner of their oldest unfinished one.

    Their numbers are lost, so this goes by which of their calls was issued nearer to it.
    """
    own, before = (next((c for c in reversed(side) if c.finished), None) for side in (mine, theirs))
    awaited = next((call for call in theirs if not call.finished), None)
    times = [call.issued_at for call in (own, before, awaited) if call and call.issued_at]
    return len(times) == 3 and abs(times[0] - times[2]) < abs(times[0] - times[1])
