"""Fills the table of operations from what any job may have: histories, and calls on stacks."""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from rankle.analysis.graph.progress import is_transferring
from rankle.analysis.grouping import grouped
from rankle.analysis.job.actors import Actor
from rankle.analysis.job.index import Job
from rankle.analysis.operations.table import (
    Agreed,
    Channel,
    Envelope,
    Lane,
    Operation,
    Pairing,
    Queue,
    Reach,
    Table,
)
from rankle.knowledge import catalog
from rankle.model.snapshot import DEFAULT_GROUP, Collective, History, Process
from rankle.model.threads import Call, CallKind

HISTORY = "history"
EXCHANGES = Channel("exchanges", None, None, Pairing.PEER)
JOINING = (CallKind.COLLECTIVE, CallKind.PENDING)
# Gathers, scatters and all-to-alls may be uneven, and so may the list forms of the others.
_SAME_SIZE = ("all_reduce", "broadcast", "reduce", "all_gather_base", "reduce_scatter_base")
# On some ranks these can finish before every other rank has issued them.
_ONE_WAY = ("broadcast", "reduce", "gather", "scatter")


def operations(job: Job) -> Table:
    table = Table()
    histories = _Histories(job, table)
    for rank, process in job.ranks.items():
        if process.history:
            histories.add(rank, process, process.history)
    for rank, _, call in job.waiters:
        if (HISTORY, rank) not in table.reach:
            table.vague[HISTORY, rank].add(call.group)
        if call.kind in (CallKind.SEND, CallKind.RECEIVE):
            table.add(rank, EXCHANGES, Operation(call.operation, envelope_of(call)))
    if any(c.kind in JOINING and not recorded_lanes(table, rank, c) for rank, _, c in job.waiters):
        for rank, each in job.calls.items():
            _add_from_stacks(job, table, rank, each)
    starting = (c for _, _, c in job.waiters if c.kind in (CallKind.RENDEZVOUS, CallKind.NEW_GROUP))
    for channel in dict.fromkeys(start_channel(job, call) for call in starting):
        for rank in channel.members or ():
            if rank in job.ranks and _has_started(job, rank, channel):
                table.add(rank, channel, Operation(""))
    return table


def cut_short(job: Job) -> set[int | None]:
    """The ranks that may have issued later calls than their histories hold."""
    return {event.rank for event in job.snapshot.events if event.kind == "recorder.incomplete"}


def recorded_lanes(table: Table, rank: int, call: Call) -> list[Lane]:
    """Those with unfinished operations for which this call may be waiting."""
    lanes = [lane for lane in table.lanes_of(rank, HISTORY) if lane.unfinished]
    return [lane for lane in lanes if call.group in (None, lane.channel.name)]


def recorded(call: Collective) -> Operation:
    agreed, passes, queue = _kind(call.operation, call.backend, call.shapes, call.dtypes)
    needs_all = call.operation not in _ONE_WAY
    return Operation(
        *(call.operation, call.sequence, agreed, passes, call.finished, needs_all, queue),
        *(call.place, call.timeout, call.issued_at),
    )


@lru_cache(maxsize=4096)
def _kind(
    name: str, backend: str, shapes: tuple[tuple[int, ...], ...], dtypes: tuple[str, ...]
) -> tuple[Agreed, str, Queue | None]:
    known = next((each for each in catalog.known().backends if each.name == backend), None)
    same_size = shapes and (name in _SAME_SIZE or (known and name in known.same_size))
    size = sum(map(math.prod, shapes)) if same_size else None
    passes = " ".join([*dtypes[:1], *(str(list(shape)) for shape in shapes[:3])])
    # A history does not say which of a device's streams a call is on.
    queue = Queue(backend, observed=False) if known and not known.on_host else None
    return Agreed(dtype=next(iter(dtypes), None), size=size), passes, queue


class _Histories:
    def __init__(self, job: Job, table: Table) -> None:
        self._job, self._table = job, table
        self._cut_short = cut_short(job)
        self._lanes: dict[Hashable, Lane] = {}

    def add(self, rank: int, process: Process, history: History) -> None:
        # A group with two backends numbers their calls apart.
        apart = grouped(((c.group, c.backend), c) for c in history.calls if not c.point_to_point)
        lanes = {name: self._lane(rank, process, calls) for name, calls in apart.items()}
        self._table.lanes[rank] = {lane.channel.key: lane for lane in lanes.values()}
        if rank in self._cut_short:
            return
        self._table.reach[HISTORY, rank] = Reach.RECENT if history.wrapped else Reach.WHOLE
        pending = [call for call in history.calls if not call.finished]
        # A rank that goes on issuing calls is not held up by their order.
        if pending and not (history.advanced or pending[0].point_to_point):
            for call in pending:
                lane = None if call.point_to_point else lanes[call.group, call.backend]
                if lane and (operation := lane.operations.get(call.sequence)):
                    self._table.enqueue(rank, lane.channel, operation)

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
                    lane.operations, lane.renewals = {}, lane.renewals + 1
                lane.operations[call.sequence], lane.last = recorded(call), call.sequence
            if root is not None and not (last := lane.operations[lane.last]).finished:
                lane.operations[lane.last] = replace(last, agreed=replace(last.agreed, root=root))
        return self._lanes[key]


def envelope_of(call: Call) -> Envelope:
    return Envelope(call.kind is CallKind.SEND, call.peer, call.tag, call.group)


def stack_channel(job: Job, process: Process, call: Call) -> Channel:
    members = job.members(process, call.group) or ()
    return Channel("stacks", call.group or DEFAULT_GROUP, members, Pairing.PRESENCE)


def on_stack(actor: Actor, call: Call) -> Operation:
    """A wait for earlier calls shows no name, and some other thread may."""
    if call.kind is CallKind.COLLECTIVE:
        return Operation(call.operation)
    if catalog.stepper_of(actor.thread):
        return Operation("all_reduce", is_implicit=True)
    threads = () if actor.thread.python else actor.process.threads
    names = {b.operation_of(t) for b in catalog.known().backends for t in threads} - {None}
    return Operation((names.pop() if len(names) == 1 else None) or "")


def _add_from_stacks(job: Job, table: Table, rank: int, calls: list[tuple[Actor, Call]]) -> None:
    named = [call for _, call in calls if call.kind is CallKind.COLLECTIVE]
    for actor, call in calls:
        channel = stack_channel(job, actor.process, call)
        # A backend's workers show no group. Beside a call on another, they are carrying that out.
        elsewhere = any((each.group or DEFAULT_GROUP) != channel.name for each in named)
        is_named = (lane := table.lane(rank, channel)) and lane.operations[None].name
        if call.kind in JOINING and (actor.thread.python or not elsewhere) and not is_named:
            agreed = Agreed(root=named[0].peer if len(named) == 1 and not elsewhere else None)
            moves = is_transferring(job, rank)
            table.add(rank, channel, replace(on_stack(actor, call), agreed=agreed, is_moving=moves))


def start_channel(job: Job, call: Call) -> Channel:
    """For a rendezvous, or the making of a group."""
    if call.kind is CallKind.RENDEZVOUS:
        return Channel(call.kind.value, None, job.world, Pairing.NAME)
    members = call.members or job.world
    return Channel(call.kind.value, call.group, members, Pairing.NAME, copy=call.members)


def _has_started(job: Job, rank: int, channel: Channel) -> bool:
    process = job.ranks[rank]
    inside = (call for _, call in job.calls.get(rank, ()) if call.kind.value == channel.library)
    if any(start_channel(job, call) == channel for call in inside):
        return True
    if channel.library == CallKind.RENDEZVOUS.value:
        return bool(process.groups)
    is_made = any(group.name == channel.name for group in process.groups)
    return is_made and job.members(process, channel.name) == channel.copy
