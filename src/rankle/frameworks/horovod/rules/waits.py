"""Edges for Horovod: from a handle to its tensor or its rank's loop, and between the loops."""

from collections import defaultdict
from dataclasses import replace

from rankle.analysis.graph import call_escapes
from rankle.analysis.graph.nodes import Actor, Anyone, Meeting, Node
from rankle.analysis.graph.solver import Need
from rankle.analysis.job.index import Job
from rankle.frameworks import horovod
from rankle.model.escapes import CLOSED, IN_FLIGHT
from rankle.model.snapshot import Process, State
from rankle.model.threads import Call, CallKind, Motion, WaitKind


class HorovodNeeds:
    def __init__(self, job: Job, needs: dict[Node, Need[Node]]) -> None:
        self._job, self._needs = job, needs
        self._loops: dict[int, Actor] = {}
        self._waiters: dict[int, list[tuple[Actor, Call]]] = defaultdict(list)
        self._meetings: dict[tuple[str | None, str], Node] = {}
        self._submitters: dict[int, Node] = {}
        for rank, process in job.ranks.items():
            for actor in job.actors_of(process):
                if (call := actor.blocked_call) and horovod.is_handle_wait(call):
                    self._waiters[rank].append((actor, call))
                elif not actor.is_main and horovod.runs_loop(actor.thread):
                    self._loops.setdefault(rank, actor)

    def add(self) -> None:
        is_held_up = any(map(_is_held_up, self._loops.values()))
        if is_held_up:
            self._add_round()
        else:
            for loop in self._loops.values():
                self._needs.pop(loop, None)
        for rank, waiters in self._waiters.items():
            for actor, call in waiters:
                if is_held_up and rank in self._loops:
                    self._needs[actor] = Need([self._loops[rank]], escapes=CLOSED)
                else:
                    need = self._for_tensor(rank, call)
                    escapes = need.escapes | call_escapes.of_horovod(actor)
                    self._needs[actor] = replace(need, escapes=escapes)

    def _add_round(self) -> None:
        """While one loop stands still, no other can finish its round."""
        exchanging = {
            rank: call for rank, loop in self._loops.items() if (call := loop.blocked_call)
        }
        if not exchanging:
            return
        absent = tuple(rank for rank in self._job.world if rank not in exchanging)
        call = next(iter(exchanging.values()))
        meeting = Meeting(call.kind, call.operation, call.group, None, tuple(exchanging), absent)
        loops = [self._loops.get(rank) or self._submitter(rank) for rank in absent]
        self._needs[meeting] = Need(loops, needs_all=True, escapes=CLOSED if absent else IN_FLIGHT)
        for rank in exchanging:
            loop = self._loops[rank]
            self._needs[loop] = Need([meeting], escapes=call_escapes.of_horovod_loop(loop))

    def _for_tensor(self, rank: int, call: Call) -> Need[Node]:
        if call.group != horovod.SOME_SET:
            known = self._set_of(rank, call)
            if known is None:
                return Need(escapes=IN_FLIGHT)
            return Need([self._meeting(call, known.members or self._job.world)], escapes=CLOSED)
        sets = _sets(self._job.ranks[rank])
        is_carried_out = sets and not any(each.submitted for each in sets)
        if is_carried_out and not call.operation.endswith("_process_set"):
            return Need(escapes=IN_FLIGHT)
        return Need([self._meeting(call, self._job.world)], observed=False, escapes=CLOSED)

    def _set_of(self, rank: int, call: Call) -> horovod.ProcessSet | None:
        sets = _sets(self._job.ranks[rank]) if rank in self._job.ranks else ()
        return next((each for each in sets if each.name == call.group), None)

    def _meeting(self, call: Call, members: tuple[int, ...]) -> Node:
        key = call.group, call.operation
        if key not in self._meetings:
            present = tuple(rank for rank in members if self._has_submitted(rank, call))
            absent = tuple(sorted(set(members) - set(present)))
            meeting = Meeting(
                CallKind.COLLECTIVE, call.operation, call.group, None, present, absent
            )
            submitters = [self._submitter(rank) for rank in absent]
            self._needs[meeting] = Need(
                submitters, needs_all=True, escapes=CLOSED if absent else IN_FLIGHT
            )
            self._meetings[key] = meeting
        return self._meetings[key]

    def _has_submitted(self, rank: int, call: Call) -> bool:
        process = self._job.ranks.get(rank)
        if process is None or process.state is not State.ALIVE:
            return False
        if known := self._set_of(rank, call):
            # A rank that has joined takes part in every reduction, with zeros.
            has_joined = horovod.JOIN in known.submitted and call.operation != horovod.BARRIER
            return has_joined or call.operation in known.submitted
        # Without the tables, any rank that waits for some handle may have submitted it.
        return bool(self._waiters.get(rank))

    def _submitter(self, rank: int) -> Node:
        """The main thread is expected to submit a tensor, and any other Python thread could."""
        main = self._job.main_of(rank)
        if main is None:
            return self._job.absentee(rank, leaves_no_trace=False)
        others = [
            a for a in self._job.actors_of(main.process)[1:] if a.thread.python and not a.idle
        ]
        if others and rank not in self._submitters:
            node = self._submitters[rank] = Anyone((rank,))
            self._needs[node] = Need([main], helpers=others, escapes=CLOSED)
        return self._submitters.get(rank, main)


def _sets(process: Process) -> tuple[horovod.ProcessSet, ...]:
    return (process.details_of("horovod", horovod.Details) or horovod.Details()).process_sets


def _is_held_up(loop: Actor) -> bool:
    """A loop that goes round sleeps, and exchanges, many times in a second."""
    if loop.halted or loop.wait_kind in (WaitKind.GIL, WaitKind.MUTEX):
        return True
    return loop.thread.motion is Motion.STILL and loop.wait_kind is not WaitKind.SLEEP
