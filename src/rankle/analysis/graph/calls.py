"""Edges for waits between ranks: collectives, sends and receives, and the rendezvous."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

from rankle.analysis.graph import call_escapes
from rankle.analysis.graph.nodes import Actor, Anyone, Difference, Meeting, Mismatch, Node, Side
from rankle.analysis.graph.solver import Need
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import compare
from rankle.frameworks import gloo, torch
from rankle.frameworks.mpi.rules.waits import MpiNeeds
from rankle.knowledge import catalog, cpython
from rankle.model.escapes import CLOSED, IN_FLIGHT, Escape, only_if
from rankle.model.ranks import Ranks
from rankle.model.snapshot import DEFAULT_GROUP, Collective, State
from rankle.model.threads import Call, CallKind

_THROUGH_THE_STORE = (CallKind.RENDEZVOUS, CallKind.NEW_GROUP, CallKind.STORE)
_TRANSFERRING = 0.05


def is_transferring(job: Job, rank: int) -> bool:
    process = job.ranks.get(rank)
    return process is not None and (
        process.unsent_bytes > 0
        or any(t.cpu > _TRANSFERRING and catalog.is_transport(t) for t in process.threads)
    )


class CallNeeds:
    """Adds the need of each thread that is in a call, and those of the nodes that it leads to."""

    def __init__(self, job: Job, needs: dict[Node, Need[Node]]) -> None:
        self._job, self._needs = job, needs
        self._ledger = job.ledger
        self._shared: dict[Hashable, Node] = {}
        self._calls: dict[int, list[tuple[Actor, Call]]] = defaultdict(list)
        for actor in job.actors:
            is_rank = actor.rank is not None and job.ranks.get(actor.rank) is actor.process
            if is_rank and actor.rank is not None and (call := actor.blocked_call):
                self._calls[actor.rank].append((actor, call))
        self._mpi = MpiNeeds(job, needs, self._calls, self._speaker)

    def add(self) -> None:
        waiters = [(rank, *each) for rank, calls in self._calls.items() for each in calls]
        # The first waiter decides which threads a call expects, so the library's own come last.
        for rank, actor, call in sorted(
            waiters, key=lambda w: not (w[1].thread.python or w[1].is_main)
        ):
            self._needs[actor] = self._need(rank, actor, call)

    def _need(self, rank: int, actor: Actor, call: Call) -> Need[Node]:
        if call.library:
            return self._mpi.need(rank, actor, call)
        if call.kind in (CallKind.COLLECTIVE, CallKind.PENDING):
            unfinished = self._ledger.unfinished(rank)
            if unfinished and (call.group is None or call.group in unfinished):
                groups = [call.group] if call.group else list(unfinished)
                return self._in_recorded(actor, call, [unfinished[g] for g in groups if g])
        need = self._in_unrecorded(rank, actor, call)
        if self._job.snapshot.from_files:
            return need
        return replace(need, escapes=need.escapes | call_escapes.of_unrecorded(actor, call))

    def _in_recorded(self, actor: Actor, call: Call, groups: list[list[Collective]]) -> Need[Node]:
        meetings = [self._first_obstacle(actor, unfinished) for unfinished in groups]
        escapes = call_escapes.of_recorded(actor, call, chain.from_iterable(groups))
        others = []
        if call.kind is CallKind.PENDING:
            # It may be waiting for an earlier call, which is only under way.
            others = [self._node_of(actor, unfinished[0]) for unfinished in groups]
            # Which stream it waits for is not known. A mismatch is hopeless on any of them.
            is_guess = not any(isinstance(node, Mismatch) for node in meetings)
            on_device = catalog.waits_for_device(actor.thread.native)
            escapes |= only_if(is_guess and on_device, Escape.UNWATCHED)
        return Need(meetings, observed=len(meetings) == 1, escapes=escapes, could_release=others)

    def _in_unrecorded(self, rank: int, actor: Actor, call: Call) -> Need[Node]:
        if call.kind is CallKind.RENDEZVOUS:
            meeting = self._once("rendezvous", lambda: self._rendezvous(actor, call))
            return Need([meeting], escapes=CLOSED)
        if call.kind is CallKind.NEW_GROUP:
            key: Hashable = "new", call.group, call.members
            return Need([self._once(key, lambda: self._new_group(actor, call))], escapes=CLOSED)
        if call.kind in (CallKind.SEND, CallKind.RECEIVE) and call.peer is not None:
            return self._exchange(rank, actor, call, call.peer)
        if call.kind in (CallKind.COLLECTIVE, CallKind.PENDING) and self._operation(actor, call):
            members = self._job.members(actor.process, call.group)
            key = "stacks", call.group or DEFAULT_GROUP, members
            meeting = self._once(key, lambda: self._from_stacks(actor, call, members or ()))
            return Need([meeting], observed=False, escapes=CLOSED)
        members = self._job.members(actor.process, call.group) or self._job.world
        anyone = self._once(("any", members, call.kind), lambda: self._anyone(actor, call, members))
        # A future may be waiting for anything at all, such as an RPC or a local task.
        is_own_work = self._ledger.knows(rank) or catalog.waits_for_device(actor.thread.native)
        unknown = call.kind is CallKind.PENDING and is_own_work
        is_open = unknown
        if self._job.snapshot.from_files:
            # Ranks that were not dumped may answer, and a lone one proves nothing.
            unknown |= len(members) < 2 or call.kind is CallKind.PENDING
            is_open = unknown or call.kind is CallKind.STORE
        helpers = self._children_of_ranks if call.kind is CallKind.STORE else ()
        on = [] if unknown else [anyone]
        escapes = only_if(is_transferring(self._job, rank), Escape.IN_FLIGHT)
        escapes |= only_if(is_open, Escape.UNWATCHED)
        return Need(on, False, helpers, call.any_source, by_design=is_open, escapes=escapes)

    @cached_property
    def _children_of_ranks(self) -> list[Node]:
        """Any process can set a key in the store, without being a rank."""
        children = (c for rank in self._job.ranks.values() for c in self._job.descendants(rank))
        threads = (actor for child in children for actor in self._job.actors_of(child))
        node = Anyone(())
        self._needs[node] = Need([actor for actor in threads if not actor.idle], escapes=CLOSED)
        return [node] if self._needs[node].on else []

    def _once(self, key: Hashable, make: Callable[[], Node]) -> Node:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def _speaker(self, rank: int, waiter: Actor, kind: CallKind) -> Node:
        """What stands for a rank that has yet to make a call."""
        main = self._job.main_of(rank)
        if main is None:
            return self._job.absentee(rank, leaves_no_trace=kind in _THROUGH_THE_STORE)
        # Ranks run the same program, so a background thread is answered by its counterpart.
        collects = waiter.call is not None and waiter.call.kind is CallKind.COLLECTIVE
        background = not waiter.is_main and bool(waiter.thread.python or collects)
        others = [
            actor
            for actor in self._job.actors_of(main.process)[1:]
            # An idle worker of a pool does nothing until another thread gives it a task.
            if not (actor.idle and cpython.is_pool_worker(actor.thread.python))
            if (background and actor.duty == waiter.duty)
            or (
                actor.thread.python
                and not actor.idle
                and (background or actor.thread.may_communicate)
            )
        ]
        if not others:
            return main

        def make() -> Node:
            twins = [actor for actor in others if background and actor.duty == waiter.duty]
            node = Anyone((rank,))
            self._needs[node] = Need(twins or [main], False, [main, *others], False, escapes=CLOSED)
            return node

        return self._once(("speaker", rank, background and waiter.duty), make)

    def _anyone(self, waiter: Actor, call: Call, members: tuple[int, ...]) -> Node:
        node = Anyone(members)
        speakers = [self._speaker(rank, waiter, call.kind) for rank in members]
        self._needs[node] = Need(speakers, escapes=CLOSED)
        return node

    def _meeting(
        self,
        waiter: Actor,
        call: Call,
        members: Iterable[int],
        has_joined: Callable[[int], bool],
        sequence: int | None = None,
    ) -> Meeting:
        def is_present(rank: int) -> bool:
            process = self._job.ranks.get(rank)
            return process is not None and process.state is State.ALIVE and has_joined(rank)

        split: dict[bool, list[int]] = {True: [], False: []}
        for rank in members:
            split[is_present(rank)].append(rank)
        present, absent = Ranks(split[True]), Ranks(split[False])
        meeting = Meeting(call.kind, call.operation, call.group, sequence, present, absent)
        speakers = [self._speaker(rank, waiter, call.kind) for rank in absent]
        self._needs[meeting] = Need(
            speakers, needs_all=True, escapes=CLOSED if absent else IN_FLIGHT
        )
        return meeting

    def _calls_of(self, rank: int) -> list[Call]:
        return [call for _, call in self._calls.get(rank, ())]

    def _rendezvous(self, waiter: Actor, call: Call) -> Node:
        def has_joined(rank: int) -> bool:
            waiting = any(each.kind is CallKind.RENDEZVOUS for each in self._calls_of(rank))
            return waiting or bool(self._job.ranks[rank].groups)

        return self._meeting(waiter, call, self._job.world, has_joined)

    def _new_group(self, waiter: Actor, call: Call) -> Node:
        def has_joined(rank: int) -> bool:
            made = any(group.name == call.group for group in self._job.ranks[rank].groups)
            inside = (each for each in self._calls_of(rank) if each.kind is CallKind.NEW_GROUP)
            same = any((each.group, each.members) == (call.group, call.members) for each in inside)
            return same or (
                made and self._job.members(self._job.ranks[rank], call.group) == call.members
            )

        return self._meeting(waiter, call, call.members or self._job.world, has_joined)

    def _exchange(self, rank: int, actor: Actor, call: Call, peer: int) -> Need[Node]:
        def answers(other: Call) -> bool:
            opposite = {call.kind, other.kind} == {CallKind.SEND, CallKind.RECEIVE}
            groups = {other.group, call.group}
            same = other.tag == call.tag and (None in groups or len(groups) == 1)
            return opposite and same and other.peer in (rank, None)

        under_way = any(map(answers, self._calls_of(peer)))
        if under_way or is_transferring(self._job, rank) or is_transferring(self._job, peer):
            halted = (main := self._job.main_of(peer)) and main.halted
            if not halted:
                return Need(escapes=IN_FLIGHT)
        return Need([self._speaker(peer, actor, call.kind)], escapes=CLOSED)

    def _first_obstacle(self, waiter: Actor, unfinished: list[Collective]) -> Node:
        """Of a group's unfinished calls, the oldest that is not merely under way."""
        nodes = (self._node_of(waiter, entry) for entry in unfinished)
        obstacle = next((node for node in nodes if not self._needs[node].may_end_alone), None)
        return obstacle or self._node_of(waiter, unfinished[0])

    def _node_of(self, waiter: Actor, entry: Collective) -> Node:
        members = self._job.members(waiter.process, entry.group)
        key = "recorded", entry.group, entry.backend, members, entry.sequence
        return self._once(key, partial(self._recorded, waiter, entry, members))

    def _recorded(self, waiter: Actor, entry: Collective, members: tuple[int, ...] | None) -> Node:
        ledger, group = self._ledger, entry.group
        known = members or tuple(rank for rank in self._job.ranks if ledger.last(rank, entry))
        sides = {rank: call for rank in known if (call := ledger.counterpart(rank, entry))}
        roots = {
            rank: call.peer
            for rank in sides
            for call in self._calls_of(rank)
            if call.kind is CallKind.COLLECTIVE and call.group == group and call.peer is not None
            if ledger.last(rank, entry) == entry.sequence
        }
        if mismatch := compare(sides, roots):
            self._needs[mismatch] = Need(escapes=CLOSED)
            return mismatch

        def has_joined(rank: int) -> bool:
            if ledger.knows(rank):
                return ledger.last(rank, entry) >= entry.sequence
            return any(call.group in (None, group) for call in self._calls_of(rank))

        collective = Call(CallKind.COLLECTIVE, entry.operation, group)
        return self._meeting(waiter, collective, known, has_joined, entry.sequence)

    def _from_stacks(self, waiter: Actor, call: Call, members: tuple[int, ...]) -> Node:
        """Without a recorder, those who are in a call on the group now are taken to be in one."""
        group = call.group or DEFAULT_GROUP
        inside: dict[int, tuple[str, bool] | None] = {}
        roots: dict[int, list[int]] = defaultdict(list)
        for rank in members:
            named = [each for each in self._calls_of(rank) if each.kind is CallKind.COLLECTIVE]
            # Gloo's workers show no group. Beside a call on another, they are carrying that out.
            elsewhere = any((each.group or DEFAULT_GROUP) != group for each in named)
            if len(named) == 1 and not elsewhere and named[0].peer is not None:
                roots[named[0].peer].append(rank)
            for actor, other in self._calls.get(rank, ()):
                joins = other.kind in (CallKind.COLLECTIVE, CallKind.PENDING)
                joins &= bool(actor.thread.python) or not elsewhere
                if joins and (other.group or DEFAULT_GROUP) == group and not inside.get(rank):
                    inside[rank] = self._operation(actor, other)
        camps: dict[tuple[str, bool], list[int]] = defaultdict(list)
        for rank, operation in inside.items():
            if operation:
                camps[operation].append(rank)
        # With a rank still to come, or data flowing, some may be in calls that were issued early.
        settled = len(inside) == len(members) and not any(
            is_transferring(self._job, r) for r in members
        )
        if settled and len(camps) > 1:
            sides = tuple(Side(Ranks(ranks), name) for (name, _), ranks in camps.items())
            mismatch = Mismatch(Difference.OPERATION, call.group, None, sides)
            self._needs[mismatch] = Need(observed=False, escapes=CLOSED)
            return mismatch
        name, _ = self._operation(waiter, call) or (call.operation, False)
        if settled and len(roots) > 1:
            sides = tuple(Side(Ranks(ranks), name, f"root {n}") for n, ranks in roots.items())
            mismatch = Mismatch(Difference.ROOT, call.group, None, sides)
            self._needs[mismatch] = Need(observed=False, escapes=CLOSED)
            return mismatch
        collective = Call(CallKind.COLLECTIVE, name, call.group)
        return self._meeting(waiter, collective, members, inside.__contains__)

    def _operation(self, actor: Actor, call: Call) -> tuple[str, bool] | None:
        """The collective's name, and whether a training step issued it by itself."""
        if call.kind is CallKind.COLLECTIVE:
            return call.operation, False
        if torch.in_data_parallel_step(actor.thread):
            return "all_reduce", True
        # Without Python frames, Gloo's workers still show what they are carrying out.
        names = set(filter(None, map(gloo.operation_of, actor.process.threads)))
        return (names.pop(), False) if len(names) == 1 and not actor.thread.python else None
