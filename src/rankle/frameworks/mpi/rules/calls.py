"""MPI keeps no history, so only the calls that ranks are in now can be paired."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from rankle.analysis.graph.builder import Builder
from rankle.analysis.graph.progress import others_account_for_traffic
from rankle.analysis.graph.solver import Need
from rankle.analysis.job.actors import Actor, Node
from rankle.analysis.job.index import Job
from rankle.analysis.operations.table import Agreed, Channel, Envelope, Operation, Pairing, Table
from rankle.frameworks import mpi
from rankle.knowledge import catalog
from rankle.model.escapes import CLOSED, IN_FLIGHT, Escape, only_if
from rankle.model.threads import Call, CallKind
from rankle.model.wording import name_ranks

LIBRARY = "mpi"


def sends_of(call: Call) -> tuple[int | None, int | None] | None:
    """The destination and the tag, if the call sends."""
    if call.kind is CallKind.SEND:
        return call.peer, call.tag
    return None if call.sends_to is None else (call.sends_to, call.send_tag)


def communicator_of(call: Call) -> Hashable:
    """Equal on all its members. None if it was not read."""
    return (call.members, call.context) if call.group else None


def operations(job: Job) -> Table:
    table, calls = Table(), _calls(job)
    for rank, _, call in calls:
        if call.operation == mpi.FINALIZE:
            table.add(rank, _finalising(job), Operation(mpi.FINALIZE))
        elif call.group and call.kind in (CallKind.SEND, CallKind.RECEIVE):
            halves = (Operation(call.operation, envelope) for envelope in _envelopes(call))
            table.add(rank, _exchanges(job.world), *halves)
    channels = _channels(job)
    for channel, call in {channel: call for call, channel in channels.values()}.items():
        for rank in channel.members or ():
            for actor, other in job.calls.get(rank, ()):
                if actor in channels and _meet(job, call, other):
                    table.add(rank, channel, _operation(job, actor, other))
    return table


def waits(graph: Builder) -> Iterator[tuple[Node, Need[Node]]]:
    job, channels = graph.job, _channels(graph.job)
    calls = _calls(job)
    is_own_traffic = bool(calls) and not others_account_for_traffic(job)
    for rank, actor, call in calls:
        if actor.thread.traffic and is_own_traffic:
            yield actor, Need(escapes=IN_FLIGHT)
            continue
        if call.operation == mpi.FINALIZE:
            node = graph.match(_finalising(job), Operation(mpi.FINALIZE), actor, CallKind.PENDING)
            need = Need([node], escapes=CLOSED)
        elif actor in channels:
            node = graph.match(channels[actor][1], _operation(job, actor, call), actor)
            need = Need([node], observed=False, escapes=CLOSED)
        else:
            need = _exchange(graph, rank, actor, call)
        flows = actor.thread.traffic or actor.process.unsent_bytes > 0
        flows |= catalog.waits_for_device(actor.thread.native)
        # Between hosts, a transfer over RDMA leaves no trace, and a request hides its other half.
        is_hidden = call.kind is CallKind.PENDING and call.operation != mpi.FINALIZE
        escapes = only_if(is_hidden and len(job.hosts) > 1, Escape.UNWATCHED)
        escapes |= only_if(flows, Escape.IN_FLIGHT)
        yield actor, replace(need, escapes=need.escapes | escapes)


def _calls(job: Job) -> list[tuple[int, Actor, Call]]:
    return [each for each in job.waiters if each[2].library == LIBRARY]


def _finalising(job: Job) -> Channel:
    return Channel(LIBRARY, mpi.WORLD, job.world, Pairing.NAME, copy=mpi.FINALIZE)


def _exchanges(members: tuple[int, ...]) -> Channel:
    return Channel(LIBRARY, None, members, Pairing.PEER, copy=Pairing.PEER)


def _envelopes(call: Call) -> list[Envelope]:
    """The call's own first. One that also sends has a second."""
    context = communicator_of(call)
    own = Envelope(call.kind is CallKind.SEND, call.peer, call.tag, context)
    also_sends = call.sends_to is not None and not own.sends
    return [own, *[Envelope(True, call.sends_to, call.send_tag, context)] * also_sends]


def _exchange(graph: Builder, rank: int, actor: Actor, call: Call) -> Need[Node]:
    job, kind = graph.job, CallKind.RECEIVE
    if call.group and call.kind is not CallKind.PENDING and _is_answered(graph, rank, call):
        return Need(escapes=IN_FLIGHT)
    if call.peer is None:
        anyone = graph.anyone(call.members or job.world, actor, kind)
        return Need([anyone], observed=call.any_source, escapes=CLOSED)
    on = [graph.speaker(call.peer, actor)]
    if call.peer_inferred:
        anyone = graph.anyone(job.world, actor, kind)
        return Need(on, helpers=[anyone], observed=False, escapes=CLOSED)
    if call.sends_to is None or call.sends_to == call.peer or call.operation == "sendrecv":
        return Need(on, escapes=CLOSED)
    # Either half may be the one that is not done.
    receiver = [graph.speaker(call.sends_to, actor)]
    is_blocked = call.sends_to in job.calls
    return Need(on if is_blocked else on + receiver, False, receiver, False, escapes=CLOSED)


def _is_answered(graph: Builder, rank: int, call: Call) -> bool:
    """Whether a peer is in a call that answers this one, so that data is on its way."""
    channel, matches = _exchanges(call.members or graph.job.world), graph.matches
    for peer, operation in matches.partners(rank, channel, _envelopes(call)[0]):
        for _, other in graph.job.calls[peer]:
            own, *sent = _envelopes(other)
            # A call that also receives has probably sent already, unless its own message is due.
            is_due = operation.key in sent and any(matches.partners(peer, channel, own))
            if other is not call and (operation.key == own or is_due):
                return True
    return False


def _channels(job: Job) -> dict[Actor, tuple[Call, Channel]]:
    """For each thread in a collective: that call, and where it is paired."""
    calls = [(actor, call) for _, actor, call in _calls(job) if call.kind is CallKind.COLLECTIVE]
    by_name = len(job.world) > 2 and not all(call.group for _, call in calls)
    names: dict[Hashable, str | None] = {}
    found = {}
    for actor, call in calls:
        if (key := communicator_of(call)) not in names or not call.members:
            name = f"{call.group} of {name_ranks(call.members)}" if call.members else call.group
            # No two communicators get the same name, though their variables may.
            is_taken = call.members and name in names.values()
            names[key] = f"{name} (number {call.context})" if is_taken else name
        copy = key, by_name and call.operation
        members = call.members or job.world
        found[actor] = call, Channel(LIBRARY, names[key], members, Pairing.PRESENCE, copy=copy)
    return found


def _meet(job: Job, one: Call, other: Call) -> bool:
    """Collectives that differ may be on different communicators, unless both were read."""
    if one.group and other.group:
        return communicator_of(one) == communicator_of(other)
    return len(job.world) <= 2 or one.operation == other.operation


def _operation(job: Job, actor: Actor, call: Call) -> Operation:
    from_root = call.operation.lower().endswith(("bcast", "scatter", "scatterv"))
    return Operation(
        call.operation,
        agreed=Agreed(root=call.peer),
        needs_all=call.group is not None and mpi.synchronises(call.operation),
        is_moving=any(thread.traffic for thread in actor.process.threads),
        comes_from=call.peer if from_root and call.peer not in job.calls else None,
    )
