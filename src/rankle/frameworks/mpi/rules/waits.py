"""Edges for the MPI calls of a live job. MPI keeps no history, so only present calls count."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from rankle.analysis.graph.nodes import Actor, Anyone, Difference, Meeting, Mismatch, Node, Side
from rankle.analysis.graph.solver import Need
from rankle.analysis.job.index import Job
from rankle.frameworks import mpi
from rankle.knowledge import catalog
from rankle.model.escapes import CLOSED, IN_FLIGHT, Escape, only_if
from rankle.model.ranks import Ranks
from rankle.model.threads import Call, CallKind, Motion
from rankle.model.wording import name_ranks

_MOVES = (Motion.LOOPING, Motion.MOVING)


def others_account_for_traffic(job: Job) -> bool:
    """The ranks of a host share their channels, so a change there does not say who wrote."""
    moving = {a.rank for a in job.actors if a.thread.python and a.thread.motion in _MOVES}
    return len(moving) > 1 or any("horovod" in each.versions for each in job.ranks.values())


def sends_of(call: Call) -> tuple[int | None, int | None] | None:
    """The destination and the tag, if the call sends."""
    if call.kind is CallKind.SEND:
        return call.peer, call.tag
    return (call.sends_to, call.send_tag) if _also_sends(call) else None


def communicator_of(call: Call) -> Hashable:
    """Equal on all its members. None if it was not read."""
    return (call.members, call.context) if call.group else None


def _also_sends(call: Call) -> bool:
    return call.sends_to is not None


def _may_share_communicator(one: Call, other: Call) -> bool:
    return not (one.group and other.group) or communicator_of(one) == communicator_of(other)


def _may_deliver(sender: int, send: Call, receiver: int, receive: Call) -> bool:
    """What was not read is taken to fit."""
    sent = sends_of(send)
    return (
        sent is not None
        and receive.kind is CallKind.RECEIVE
        and sent[0] in (receiver, None)
        and receive.peer in (sender, None)
        and (sent[1] == receive.tag or None in (sent[1], receive.tag))
        and _may_share_communicator(send, receive)
    )


class MpiNeeds:
    def __init__(
        self,
        job: Job,
        needs: dict[Node, Need[Node]],
        calls: Mapping[int, Sequence[tuple[Actor, Call]]],
        speaker: Callable[[int, Actor, CallKind], Node],
    ) -> None:
        self._job, self._needs, self._speaker = job, needs, speaker
        self._calls = {r: [call for _, call in each if call.library] for r, each in calls.items()}
        self._shared: dict[Hashable, Node] = {}
        self._names: dict[str, Hashable] = {}
        self._traffic_is_others = others_account_for_traffic(job)

    def need(self, rank: int, actor: Actor, call: Call) -> Need[Node]:
        if actor.thread.traffic and not self._traffic_is_others:
            return Need(escapes=IN_FLIGHT)
        if call.operation == mpi.FINALIZE:
            need = Need([self._finalize(actor)], escapes=CLOSED)
        elif call.kind is CallKind.COLLECTIVE:
            need = Need([self._collective(actor, call)], observed=False, escapes=CLOSED)
        else:
            need = self._exchange(rank, actor, call)
        flows = actor.thread.traffic or actor.process.unsent_bytes > 0
        flows |= catalog.waits_for_device(actor.thread.native)
        # Between hosts, a transfer over RDMA leaves no trace, and a request hides its other half.
        is_hidden = call.kind is CallKind.PENDING and call.operation != mpi.FINALIZE
        escapes = only_if(is_hidden and len(self._job.hosts) > 1, Escape.UNWATCHED)
        return replace(need, escapes=need.escapes | escapes | only_if(flows, Escape.IN_FLIGHT))

    def _speakers(self, ranks: Sequence[int], waiter: Actor) -> list[Node]:
        return [self._speaker(rank, waiter, CallKind.RECEIVE) for rank in ranks]

    def _anyone(self, waiter: Actor, members: tuple[int, ...]) -> Node:
        if members not in self._shared:
            node = self._shared[members] = Anyone(members)
            self._needs[node] = Need(self._speakers(members, waiter), escapes=CLOSED)
        return self._shared[members]

    def _finalize(self, waiter: Actor) -> Node:
        if mpi.FINALIZE not in self._shared:
            inside = {
                rank
                for rank, calls in self._calls.items()
                if any(call.operation == mpi.FINALIZE for call in calls)
            }
            absent = Ranks(rank for rank in self._job.world if rank not in inside)
            node = self._shared[mpi.FINALIZE] = Meeting(
                CallKind.PENDING, mpi.FINALIZE, mpi.WORLD, None, tuple(sorted(inside)), absent
            )
            speakers = self._speakers(absent, waiter)
            self._needs[node] = Need(
                speakers, needs_all=True, escapes=CLOSED if absent else IN_FLIGHT
            )
        return self._shared[mpi.FINALIZE]

    def _exchange(self, rank: int, actor: Actor, call: Call) -> Need[Node]:
        members = call.members or self._job.world
        peers = members if call.peer is None else (call.peer,)
        if any(self._is_matched(rank, call, peer) for peer in peers):
            return Need(escapes=IN_FLIGHT)
        if call.peer is None:
            return Need([self._anyone(actor, members)], observed=call.any_source, escapes=CLOSED)
        on = self._speakers(peers, actor)
        if call.peer_inferred:
            anyone = self._anyone(actor, self._job.world)
            return Need(on, helpers=[anyone], observed=False, escapes=CLOSED)
        if call.sends_to in (None, call.peer) or call.operation == "sendrecv":
            return Need(on, escapes=CLOSED)
        # Either half may be the one that is not done.
        assert call.sends_to is not None
        receiver = self._speakers([call.sends_to], actor)
        is_blocked = self._calls.get(call.sends_to)
        return Need(on if is_blocked else on + receiver, False, receiver, False, escapes=CLOSED)

    def _is_matched(self, rank: int, call: Call, peer: int) -> bool:
        """Whether the peer is in a call that answers this one, so that data is on its way."""
        if call.kind is CallKind.PENDING or not call.group:
            return False
        for other in self._calls.get(peer, ()):
            if other is call or not other.group:
                continue
            if call.kind is CallKind.SEND:
                if _may_deliver(rank, call, peer, other):
                    return True
            # A call that also receives has probably sent already, unless its own message is due.
            elif _may_deliver(peer, other, rank, call) and (
                not _also_sends(other) or self._is_offered(peer, other)
            ):
                return True
        return False

    def _is_offered(self, rank: int, receive: Call) -> bool:
        senders = self._calls if receive.peer is None else (receive.peer,)
        return any(
            _may_deliver(sender, send, rank, receive)
            for sender in senders
            for send in self._calls.get(sender, ())
        )

    def _collective(self, waiter: Actor, call: Call) -> Node:
        key = communicator_of(call), call.operation, call.peer
        if key in self._shared:
            return self._shared[key]
        members = call.members or self._job.world
        inside = {
            rank: other
            for rank in members
            for other in self._calls.get(rank, ())
            if other.kind is CallKind.COLLECTIVE and self._meet(call, other)
        }
        absent = Ranks(rank for rank in members if rank not in inside)
        node = None if absent else self._mismatch(waiter, call, inside)
        self._shared[key] = node = node or self._meeting(waiter, call, tuple(inside), absent)
        return node

    def _meet(self, one: Call, other: Call) -> bool:
        """Collectives that differ may be on different communicators, unless both were read."""
        if (one.group and other.group) or len(self._job.world) <= 2:
            return _may_share_communicator(one, other)
        return one.operation == other.operation

    def _meeting(
        self, waiter: Actor, call: Call, present: tuple[int, ...], absent: tuple[int, ...]
    ) -> Node:
        node = Meeting(call.kind, call.operation, self._name(call), None, present, absent)
        # From any other collective, a rank that is absent may have done its part and gone on.
        needs_all = call.group is not None and mpi.synchronises(call.operation)
        speakers = expected = self._speakers(absent, waiter)
        from_root = call.operation.lower().endswith(("bcast", "scatter", "scatterv"))
        if from_root and call.peer in absent and not self._calls.get(call.peer):
            expected = self._speakers([call.peer], waiter)
        helpers = () if needs_all else speakers
        self._needs[node] = Need(
            expected, needs_all, helpers, escapes=CLOSED if absent else IN_FLIGHT
        )
        return node

    def _mismatch(self, waiter: Actor, call: Call, inside: Mapping[int, Call]) -> Node | None:
        key = Mismatch, communicator_of(call)
        if key in self._shared:
            return self._shared[key]
        camps: dict[tuple[str, str], list[int]] = defaultdict(list)
        alike = len({each.operation for each in inside.values()}) == 1
        for rank, each in inside.items():
            if not alike:
                camps[each.operation, ""].append(rank)
            elif each.peer is not None:
                camps[each.operation, f"root {each.peer}"].append(rank)
        threads = (thread for rank in inside for thread in self._job.ranks[rank].threads)
        if len(camps) < 2 or any(thread.traffic for thread in threads):
            return None
        sides = tuple(Side(Ranks(ranks), *side) for side, ranks in camps.items())
        difference = Difference.ROOT if alike else Difference.OPERATION
        node = self._shared[key] = Mismatch(difference, self._name(call), None, sides)
        self._needs[node] = Need(observed=False, escapes=CLOSED)
        return node

    def _name(self, call: Call) -> str | None:
        """No two communicators get the same one, though their variables may."""
        if not call.members:
            return call.group
        key = communicator_of(call)
        known = next((name for name, other in self._names.items() if other == key), None)
        name = known or f"{call.group} of {name_ranks(call.members)}"
        if self._names.setdefault(name, key) != key:
            name += f" (number {call.context})"
            self._names[name] = key
        return name
