"""Edges for Horovod: from a handle to its tensor or its rank's loop, and between the loops."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rankle.analysis.findings import phrases
from rankle.analysis.graph.builder import Builder
from rankle.analysis.graph.call_escapes import time_left
from rankle.analysis.graph.nodes import Anyone, MatchNode
from rankle.analysis.graph.solver import Need
from rankle.analysis.job.actors import Actor, Node
from rankle.analysis.job.index import Job
from rankle.analysis.operations.table import Channel, Operation, Pairing, Reach, Table
from rankle.frameworks import horovod
from rankle.model.escapes import CLOSED, FATAL_SECONDS, IN_FLIGHT, Escape, Escapes, only_if
from rankle.model.snapshot import Process
from rankle.model.threads import Call, Gil, Motion, WaitKind
from rankle.model.wording import name_ranks

_LIBRARY = "horovod"


def operations(job: Job) -> Table:
    table, waiters = Table(), _waiters(job)
    awaited = {(call.group, call.operation) for _, _, call in waiters}
    for rank, process in job.ranks.items():
        for known in _sets(process):
            table.reach[_LIBRARY, rank] = Reach.WHOLE
            # A rank that has joined takes part in every reduction, with zeros.
            joined = awaited if horovod.JOIN in known.submitted else ()
            names = (name for group, name in joined if group == known.name)
            zeros = [name for name in names if name != horovod.BARRIER]
            tensors = (Operation(name, name) for name in (*known.submitted, *zeros))
            table.add(rank, _channel(known.name, known.members or job.world), *tensors)
    # Without the tables, any rank that waits for some handle may have submitted a tensor.
    for rank, _, _ in waiters:
        table.vague[_LIBRARY, rank].add(None)
    for rank, loop in _loops(job).items():
        if call := loop.blocked_call:
            table.add(rank, _rounds(job), Operation(call.operation))
    return table


def waits(graph: Builder) -> Iterator[tuple[Node, Need[Node] | None]]:
    loops = _loops(graph.job)
    is_held_up = any(map(_is_held_up, loops.values()))
    for loop in loops.values():
        if not is_held_up:
            yield loop, None
        elif call := loop.blocked_call:
            yield loop, _in_round(graph, loops, loop, call)
    for rank, actor, call in _waiters(graph.job):
        if is_held_up and rank in loops:
            need = Need[Node]([loops[rank]], escapes=CLOSED)
        else:
            need = _for_tensor(graph, actor, call)
        if not any(isinstance(node, MatchNode) for node in need.on):
            whom = "".join(f" for {phrases.name(node, beside=actor)}" for node in need.on)
            gil = phrases.KEEPING_THE_GIL * (actor.thread.gil is Gil.HOLDS)
            need = replace(need, doing=f"spins in `{call.operation}`{whom}{gil}")
        yield actor, need


def _waiters(job: Job) -> list[tuple[int, Actor, Call]]:
    return [each for each in job.waiters if horovod.is_handle_wait(each[2])]


def _loops(job: Job) -> dict[int, Actor]:
    others = ((rank, a) for rank, p in job.ranks.items() for a in job.actors_of(p)[:0:-1])
    return {rank: actor for rank, actor in others if horovod.runs_loop(actor.thread)}


def _channel(name: str | None, members: tuple[int, ...]) -> Channel:
    return Channel(_LIBRARY, name, members, Pairing.NAME, title=name or "")


def _rounds(job: Job) -> Channel:
    return Channel("horovod's loops", horovod.LOOP, job.world, Pairing.PRESENCE)


def _in_round(graph: Builder, loops: dict[int, Actor], loop: Actor, call: Call) -> Need[Node]:
    """While one loop stands still, no other can finish its round."""

    def speaker(rank: int) -> Node:
        return loops.get(rank) or _submitter(graph, rank)

    node = graph.match(_rounds(graph.job), Operation(call.operation), loop, speaker=speaker)
    absent = node.absent if isinstance(node, MatchNode) else ()
    whom = name_ranks(absent) if absent else "the other ranks"
    # Over Gloo a round has a time-out, which an elastic job catches. Over MPI it has none.
    escapes = only_if((time_left(loop.thread) or CLOSED) - {Escape.FATAL_TIMER}, Escape.TIMER)
    return Need([node], escapes=escapes, doing=f"waits for {whom} in a round of the coordinator")


def _for_tensor(graph: Builder, actor: Actor, call: Call) -> Need[Node]:
    sets, escapes = _sets(actor.process), _stall_limit(actor.process)
    known = next((each for each in sets if each.name == call.group), None)
    if call.group == horovod.SOME_SET:
        is_carried_out = bool(sets) and not any(each.submitted for each in sets)
        is_carried_out &= not call.operation.endswith("_process_set")
    else:
        is_carried_out = known is None
    if is_carried_out:
        return Need(escapes=escapes | IN_FLIGHT)
    channel = _channel(call.group, (known and known.members) or graph.job.world)
    tensor = Operation(call.operation, call.operation)
    node = graph.match(channel, tensor, actor, speaker=partial(_submitter, graph))
    return Need([node], observed=known is not None, escapes=escapes)


def _stall_limit(process: Process) -> Escapes:
    """A stalled tensor is waited for without end, unless the job has set a limit."""
    limit = process.settings.get(horovod.STALL_LIMIT, "0")
    if not (limit.isascii() and limit.isdigit()):
        return frozenset({Escape.UNWATCHED})
    return only_if(0 < int(limit[:9]) < FATAL_SECONDS, Escape.TIMER)


def _submitter(graph: Builder, rank: int) -> Node:
    """The main thread is expected to submit a tensor, and any other Python thread could."""
    if (main := graph.job.main_of(rank)) is None:
        return graph.job.absentee(rank, leaves_no_trace=False)
    others = [a for a in graph.job.actors_of(main.process)[1:] if a.thread.python and not a.idle]

    def make() -> Node:
        graph.needs[node := Anyone((rank,))] = Need([main], helpers=others, escapes=CLOSED)
        return node

    return graph.once((_LIBRARY, rank), make) if others else main


def _sets(process: Process) -> tuple[horovod.ProcessSet, ...]:
    return (process.details_of("horovod", horovod.Details) or horovod.Details()).process_sets


def _is_held_up(loop: Actor) -> bool:
    """A loop that goes round sleeps, and exchanges, many times in a second."""
    if loop.halted or loop.wait_kind in (WaitKind.GIL, WaitKind.MUTEX):
        return True
    return loop.thread.motion is Motion.STILL and loop.wait_kind is not WaitKind.SLEEP
