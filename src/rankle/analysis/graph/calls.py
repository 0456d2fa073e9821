"""Edges for waits between ranks: collectives, sends and receives, and the rendezvous."""

from dataclasses import replace
from functools import cached_property

from rankle.analysis.graph import call_escapes, sources
from rankle.analysis.graph.builder import Builder
from rankle.analysis.graph.nodes import Anyone, MatchNode, MismatchNode
from rankle.analysis.graph.progress import is_transferring
from rankle.analysis.graph.solver import Need
from rankle.analysis.job.actors import Actor, Node
from rankle.analysis.operations.table import Lane, Operation
from rankle.knowledge import catalog
from rankle.model.escapes import CLOSED, IN_FLIGHT, Escape, only_if
from rankle.model.threads import Call, CallKind


class CallNeeds:
    def __init__(self, graph: Builder) -> None:
        self._graph, self._job, self._table = graph, graph.job, graph.matches.table

    def of(self, rank: int, actor: Actor, call: Call) -> Need[Node]:
        is_joining = call.kind in sources.JOINING
        if is_joining and (lanes := sources.recorded_lanes(self._table, rank, call)):
            return self._in_recorded(actor, call, lanes)
        need = self._in_unrecorded(rank, actor, call)
        if not actor.process.was_watched:
            return need
        return replace(need, escapes=need.escapes | call_escapes.of_unrecorded(actor, call))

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
            on_device = catalog.waits_for_device(actor.thread.native)
            escapes |= only_if(is_guess and on_device, Escape.UNWATCHED)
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
        members = job.members(actor.process, call.group) or job.world
        # A future may be waiting for anything at all, such as an RPC or a local task.
        is_own_work = (sources.HISTORY, rank) in self._table.reach
        is_own_work |= catalog.waits_for_device(actor.thread.native)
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
