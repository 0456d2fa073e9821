"""The graph while it is built: makes the nodes that waits lead to, each once, with its need."""

from collections.abc import Callable, Hashable
from functools import partial

from rankle.analysis.graph.lags import lags
from rankle.analysis.graph.nodes import Anyone, DeviceNode, Lag, MatchNode, MismatchNode, QueueNode
from rankle.analysis.graph.solver import Need
from rankle.analysis.job.actors import Actor, Node
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Match, Matches
from rankle.analysis.operations.table import Channel, Operation, Pairing, Queue
from rankle.knowledge import cpython
from rankle.model.escapes import CLOSED, IN_FLIGHT, Escape, only_if
from rankle.model.ranks import Ranks
from rankle.model.snapshot import State
from rankle.model.threads import CallKind

_THROUGH_THE_STORE = (CallKind.RENDEZVOUS, CallKind.NEW_GROUP, CallKind.STORE)


class Builder:
    def __init__(self, job: Job, matches: Matches) -> None:
        self.job, self.matches = job, matches
        self.needs: dict[Node, Need[Node]] = {}
        self._shared: dict[Hashable, Node] = {}
        self._open_queues: list[tuple[QueueNode, Actor | None]] = []

    def once(self, key: Hashable, make: Callable[[], Node]) -> Node:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def speaker(self, rank: int, waiter: Actor | None, kind: CallKind = CallKind.RECEIVE) -> Node:
        """What stands for a rank that has yet to make a call."""
        main = self.job.main_of(rank)
        if main is None:
            return self.job.absentee(rank, leaves_no_trace=kind in _THROUGH_THE_STORE)
        if waiter is None:
            return main
        # Ranks run the same program, so a background thread is answered by its counterpart.
        collects = waiter.call is not None and waiter.call.kind is CallKind.COLLECTIVE
        background = not waiter.is_main and bool(waiter.thread.python or collects)

        def may_answer(actor: Actor) -> bool:
            if background and actor.duty == waiter.duty:
                # An idle worker of a pool does nothing until another thread gives it a task.
                return not (actor.idle and cpython.is_pool_worker(actor.thread.python))
            is_at_work = bool(actor.thread.python) and not actor.idle
            return is_at_work and (background or actor.thread.may_communicate)

        others = list(filter(may_answer, self.job.actors_of(main.process)[1:]))
        if not others:
            return main

        def make() -> Node:
            twins = [actor for actor in others if background and actor.duty == waiter.duty]
            node = Anyone((rank,))
            self.needs[node] = Need(twins or [main], False, [main, *others], False, escapes=CLOSED)
            return node

        return self.once(("speaker", rank, background and waiter.duty), make)

    def anyone(self, members: tuple[int, ...], waiter: Actor, kind: CallKind) -> Node:
        def make() -> Node:
            speakers = [self.speaker(rank, waiter, kind) for rank in members]
            self.needs[node := Anyone(members)] = Need(speakers, escapes=CLOSED)
            return node

        return self.once((Anyone, members, kind), make)

    def match(
        self,
        channel: Channel,
        operation: Operation,
        waiter: Actor | None,
        kind: CallKind = CallKind.COLLECTIVE,
        speaker: Callable[[int], Node] | None = None,
    ) -> Node:
        """It needs each absent member, or else the queues and devices that have not reached it."""
        match = self.matches.of(channel, operation.key)

        def mismatched() -> Node:
            assert match.mismatch
            observed = channel.pairing is not Pairing.PRESENCE
            node = MismatchNode(match, match.mismatch)
            self.needs[node] = Need(observed=observed, escapes=CLOSED)
            return node

        def awaited() -> Node:
            present = Ranks(filter(self._can_take_part, match.present))
            absent = Ranks(rank for rank in match.members if rank not in present)
            if operation.queue and operation.needs_all and match.finished:
                absent = Ranks(rank for rank in absent if rank in match.present)
            speakers = {r: speaker(r) if speaker else self.speaker(r, waiter, kind) for r in absent}
            on = list(speakers.values())
            if operation.queue and not on:
                on = self._queues_before(match, waiter) or self._devices_behind(match)
            # A device may get a call done that need not wait for all, once it has come to it.
            is_unsure = operation.queue and not (operation.needs_all and channel.is_aligned)
            escapes = only_if(is_unsure, Escape.UNWATCHED) if on else IN_FLIGHT
            need = Need(on, True, observed=channel.is_aligned, escapes=escapes)
            # Without a record, a member that is absent may have done its part and gone on.
            if absent and channel.pairing is Pairing.PRESENCE and not operation.needs_all:
                sender = [node for r, node in speakers.items() if r == operation.comes_from]
                need = Need(sender or on, helpers=on, escapes=CLOSED)
            self.needs[node := MatchNode(match, kind, operation.name, present, absent)] = need
            return node

        if match.mismatch:
            where = channel.library, channel.name, channel.backend, channel.members
            return self.once((MismatchNode, where, match.key), mismatched)
        return self.once((match, operation.name, operation.comes_from), awaited)

    def queue(self, rank: int, queue: Queue, waiter: Actor | None) -> Node:
        """It needs its oldest unfinished operation."""

        def make() -> Node:
            self._open_queues.append((node := QueueNode(rank, queue), waiter))
            return node

        return self.once((rank, queue), make)

    def follow_queues(self) -> None:
        """Last, and without recursion: each queue may lead to another, all along a pipeline."""
        for node, waiter in self._open_queues:
            head = self.matches.table.head(node.rank, node.queue)
            if on := [self.match(channel, operation, waiter) for channel, operation in head]:
                escapes = only_if(not node.queue.observed, Escape.UNWATCHED)
                on = self.obstacles(on) or on
                self.needs[node] = Need(on, True, observed=node.queue.observed, escapes=escapes)

    def obstacles(self, calls: list[Node]) -> list[Node]:
        """Those that are not merely under way. Of a batch, some parts are usually done."""
        held_up = [each for each in calls if isinstance(each, MismatchNode) or self.needs[each].on]
        undone = [n for n in held_up if not (isinstance(n, MatchNode) and n.match.finished)]
        return undone or held_up

    def _queues_before(self, match: Match, waiter: Actor | None) -> list[Node]:
        table, found = self.matches.table, []
        for rank, operation in match.operations.items():
            if operation.queue and not operation.finished:
                head = table.head(rank, operation.queue)
                reached = (*head, *table.overtaken.get(rank, ()))
                if head and not any(each is operation for _, each in reached):
                    found.append(self.queue(rank, operation.queue, waiter))
        return found

    def _devices_behind(self, match: Match) -> list[Node]:
        def device(rank: int, lag: Lag) -> Node:
            self.needs[node := DeviceNode(rank, lag, match)] = Need(escapes=IN_FLIGHT)
            return node

        behind = lags(self.job, self.matches, match).items()
        return [self.once((DeviceNode, rank), partial(device, rank, lag)) for rank, lag in behind]

    def _can_take_part(self, rank: int) -> bool:
        """Of a rank that was not watched, the end may have come long after the call."""
        process = self.job.ranks.get(rank)
        return process is None or process.state is State.ALIVE or not process.was_watched
