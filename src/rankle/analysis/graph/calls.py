"""Edges for waits between ranks: collectives, sends and receives, and the rendezvous."""

from dataclasses import replace
from functools import cached_property

from rankle.analysis.graph import call_escapes, sources
from rankle.analysis.graph.builder import Builder
from rankle.analysis.graph.histories import HISTORY
from rankle.analysis.graph.nodes import Anyone, MatchNode, MismatchNode
from rankle.analysis.graph.progress import is_transferring
from rankle.analysis.graph.solver import Need
from rankle.analysis.job.actors import Actor, Node
from rankle.analysis.operations.table import Lane, Operation
from rankle.model.escapes import CLOSED, IN_FLIGHT, Escape, only_if
from rankle.model.threads import Call, CallKind


class CallNeeds:
    def __init__(self, graph: Builder) -> None:
        self._graph, self._job, self._table = graph, graph.job, graph.matches.table

    def of(self, rank: int, actor: Actor, call: Call) -> Need[Node]:
        if call.kind in sources.JOINING:
            lanes = sources.recorded_lanes(self._table, rank, call)
            queued = [lane for lane in lanes if lane.unfinished[0].queue]
            if actor.waits_for_device or len(queued) == len(lanes):
                if need := self._behind_queue(rank, actor, call, lanes := queued):
                    return need
            elif actor.process.was_watched:
                lanes = [lane for lane in lanes if not lane.unfinished[0].queue]
            if lanes:
                return self._in_recorded(actor, call, lanes)
        need = self._in_unrecorded(rank, actor, call)
        if not actor.process.was_watched:
            return need
        return replace(need, escapes=need.escapes | call_escapes.of_unrecorded(actor, call))

    def _behind_queue(
        self, rank: int, actor: Actor, call: Call, lanes: list[Lane]
    ) -> Need[Node] | None:
        """A thread waits for its device's queue, and so for what that queue is at."""
        if call.kind is CallKind.COLLECTIVE if lanes else not actor.waits_for_device:
            return None
        # Another source's queues say the same with less detail.
        queue = next(iter(self._table.queues.get(rank, ())), None)
        head = self._table.head(rank, queue) if queue else []
        aside = self._table.overtaken.get(rank, [])
        queued = {self._graph.match(*each, actor): each[1] for each in (*head, *aside)}
        if not (on := self._graph.obstacles(list(queued))):
            return None
        escapes = call_escapes.of_recorded(actor, call, [queued[each].timeout for each in on])
        # Which stream it waits for is not known. A mismatch is hopeless on any of them.
        is_hopeless = lanes and any(isinstance(node, MismatchNode) for node in on)
        escapes |= only_if(not is_hopeless, Escape.UNWATCHED)
        escapes |= only_if(all(queued[each].detached for each in on), Escape.IN_FLIGHT)
        return Need(on, not aside, observed=len(lanes) == 1, escapes=escapes)

    def _in_recorded(self, actor: Actor, call: Call, lanes: list[Lane]) -> Need[Node]:
        obstacles = [self._first_obstacle(actor, lane) for lane in lanes]
        limits = [operation.timeout for lane in lanes for operation in lane.unfinished]
        escapes = call_escapes.of_recorded(actor, call, limits)
        others = []
        if call.kind is CallKind.PENDING:
            # It may be waiting for an earlier call, which is only under way.
            others = [self._graph.match(lane.channel, lane.unfinished[0], actor) for lane in lanes]
            # Which stream it waits for is not known. A mismatch is hopeless on any of them.
            is_guess = not any(isinstance(node, MismatchNode) for node in obstacles)
            escapes |= only_if(is_guess and actor.waits_for_device, Escape.UNWATCHED)
        return Need(obstacles, observed=len(obstacles) == 1, escapes=escapes, could_release=others)

    def _first_obstacle(self, waiter: Actor, lane: Lane) -> Node:
        """Of a channel's unfinished operations, the oldest that is not merely under way."""
        nodes = (self._graph.match(lane.channel, each, waiter) for each in lane.unfinished)
        blocked = (node for node in nodes if not isinstance(node, MatchNode) or node.absent)
        return next(blocked, None) or self._graph.match(lane.channel, lane.unfinished[0], waiter)

    def _in_unrecorded(self, rank: int, actor: Actor, call: Call) -> Need[Node]:
        graph, job = self._graph, self._job
        if call.kind in (CallKind.RENDEZVOUS, CallKind.NEW_GROUP):
            channel = sources.start_channel(job, call)
            node = graph.match(channel, Operation(call.operation), actor, call.kind)
            return Need([node], escapes=CLOSED)
        if call.kind in (CallKind.SEND, CallKind.RECEIVE) and call.peer is not None:
            return self._exchange(rank, actor, call, call.peer)
        if call.kind in sources.JOINING and (operation := sources.on_stack(actor, call)).name:
            node = graph.match(sources.stack_channel(job, actor.process, call), operation, actor)
            return Need([node], observed=False, escapes=CLOSED)
        if actor.waits_for_device and actor.leads_rank and self._elsewhere:
            return self._elsewhere
        members = job.members(actor.process, call.group) or job.world
        # A future may be waiting for anything at all, such as an RPC or a local task.
        is_own_work = (HISTORY, rank) in self._table.reach
        is_own_work |= actor.waits_for_device
        is_open = unknown = call.kind is CallKind.PENDING and is_own_work
        if not actor.process.was_watched:
            # Ranks that were not dumped may answer, and a lone one proves nothing.
            unknown |= len(members) < 2 or call.kind is CallKind.PENDING
            is_open = unknown or call.kind is CallKind.STORE
        helpers = self._children_of_ranks if call.kind is CallKind.STORE else ()
        on = [] if unknown else [graph.anyone(members, actor, call.kind)]
        escapes = only_if(is_transferring(job, rank), Escape.IN_FLIGHT)
        escapes |= only_if(is_open, Escape.UNWATCHED)
        return Need(on, False, helpers, call.any_source, by_design=is_open, escapes=escapes)

    @cached_property
    def _elsewhere(self) -> Need[Node] | None:
        """Ranks wait for their devices at one line, and no record shows what for.

        A graph's replay may hold a collective, which then lacks the ranks that are elsewhere.
        """
        leads = [actor for actor in self._job.leads if actor.leads_rank]
        waiting = [actor for actor in leads if actor.blocked_call]
        others = [actor for actor in leads if not actor.blocked_call]
        is_alike = len({actor.frame for actor in waiting}) == 1 and all(
            a.waits_for_device and not self._table.queues.get(a.rank or 0) for a in waiting
        )
        # One that runs, and whose native stack is unknown, may be in the same wait.
        are_apart = all(a.thread.wait or a.thread.native or a.halted for a in others)
        if not (others and is_alike and are_apart and len(others) <= len(waiting)):
            return None
        doing = "waits for its GPU, perhaps in a collective that leaves no record"
        is_tie = len(others) == len(waiting)
        return Need(others, True, observed=False, escapes=IN_FLIGHT, is_guess=is_tie, doing=doing)

    @cached_property
    def _children_of_ranks(self) -> list[Node]:
        """Any process can set a key in the store, without being a rank."""
        children = (c for rank in self._job.ranks.values() for c in self._job.descendants(rank))
        threads = [a for child in children for a in self._job.actors_of(child) if not a.idle]
        self._graph.needs[node := Anyone(())] = Need(threads, escapes=CLOSED)
        return [node] if threads else []

    def _exchange(self, rank: int, actor: Actor, call: Call, peer: int) -> Need[Node]:
        partners = self._graph.matches.partners(rank, sources.EXCHANGES, sources.envelope_of(call))
        flows = any(partners) or any(is_transferring(self._job, each) for each in (rank, peer))
        if flows and not ((main := self._job.main_of(peer)) and main.halted):
            return Need(escapes=IN_FLIGHT)
        return Need([self._graph.speaker(peer, actor, call.kind)], escapes=CLOSED)
