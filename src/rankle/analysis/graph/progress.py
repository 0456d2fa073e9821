"""Signs that a rank is getting on with its work."""

import heapq
import itertools

from msgspec.structs import replace

from rankle.analysis.findings.root import Cause
from rankle.analysis.graph.calls import is_transferring
from rankle.analysis.graph.nodes import Absentee, Actor, Meeting
from rankle.analysis.job.index import Job
from rankle.frameworks import mpi, torch
from rankle.frameworks.mpi.rules.waits import others_account_for_traffic
from rankle.knowledge import cpython
from rankle.knowledge.framework import any_at
from rankle.model.snapshot import MAIN_THREAD, Collective, History
from rankle.model.threads import CallKind, Motion
from rankle.model.wording import duration

_PACE_ALLOWANCE = 1.5
_MESSAGES = "messages were exchanged while the job was watched"
_DATA_CALLS = (CallKind.COLLECTIVE, CallKind.SEND, CallKind.RECEIVE, CallKind.PENDING)


def sign_of_health(cause: Cause) -> str | None:
    """Why the waits that end at this root are no fault, if they are not."""
    node = cause.root[0]
    if cause.stuck or isinstance(node, Absentee):
        return None
    if any(a.halted or any_at(a.thread.python, torch.AGENT_RENDEZVOUS) for a in cause.actors):
        return None
    if _is_starting_up(cause):
        return "ranks are still importing their libraries, and the others wait for them to join"
    # When ranks wait for one thread, what the rank's other threads get done is no excuse.
    concerned = {*cause.actors, *cause.victims} if cause.awaited and cause.actors else None
    for rank in node.present if isinstance(node, Meeting) else sorted(cause.ranks):
        if sign := takes_part(cause.job, rank, concerned):
            return sign
    # Ranks that have done their work are not held up by one that is still at its own.
    calls = filter(None, (actor.blocked_call for actor in cause.victims))
    only_finished = {call.operation for call in calls} == {mpi.FINALIZE}
    if cause.awaited and not only_finished:
        return None
    return next(filter(None, map(_works, cause.actors)), None)


def _is_starting_up(cause: Cause) -> bool:
    """Lightning's rank 0 starts the others only when it is itself ready to meet them."""
    calls = {call.kind for call in (actor.blocked_call for actor in cause.victims) if call}
    threads = [actor.thread for actor in cause.actors]
    importing = all(t.wait is None and cpython.is_importing_library(t.python) for t in threads)
    # One look can catch a rank in a long native step of an import that its peers show to go on.
    moving = any(thread.motion in (Motion.MOVING, Motion.LOOPING) for thread in threads)
    return calls == {CallKind.RENDEZVOUS} and importing and moving


def takes_part(job: Job, rank: int | None, concerned: set[Actor] | None = None) -> str | None:
    if rank is None or (process := job.ranks.get(rank)) is None:
        return None
    actors = job.actors_of(process)
    aside = {a.thread.tid for a in actors if concerned is not None and a not in concerned}
    callers = aside | ({MAIN_THREAD} if process.pid in aside else set())
    history = process.history and _without(process.history, callers, job.snapshot.watched_for)
    if history and history.advanced:
        return "collectives were issued while the job was watched"
    if any(_exchanges(actor) for actor in actors if actor.thread.tid not in aside):
        return _MESSAGES
    talkers = [a for a in actors if a.thread.traffic and a.thread.tid not in aside]
    if talkers and not (
        all(actor.blocked_call for actor in talkers) and others_account_for_traffic(job)
    ):
        return _MESSAGES
    if is_transferring(job, rank) and not (process.history and process.history.advanced):
        return "data was being transferred while the job was watched"
    if history and history.quiet_for is not None:
        usual = usual_pause(history)
        if history.quiet_for <= usual * _PACE_ALLOWANCE:
            return (
                f"the job keeps its usual pace: rank {rank} is {duration(history.quiet_for)} "
                f"into a step of about {duration(usual)}"
            )
    return None


def _exchanges(actor: Actor) -> bool:
    in_call = actor.thread.python and actor.call and actor.call.kind in _DATA_CALLS
    ran = actor.thread.motion not in (Motion.STILL, Motion.UNKNOWN)
    return bool(in_call) and ran and not actor.blocked_call


def _without(history: History, threads: set[int], watched_for: float) -> History:
    calls = tuple(call for call in history.calls if call.thread not in threads)
    if len(calls) == len(history.calls):
        return history
    if not calls or history.quiet_for is None:
        return History()
    quiet_for = history.quiet_for + _interval(calls[-1], history.calls[-1])
    pauses = heapq.nlargest(2, itertools.starmap(_interval, itertools.pairwise(calls)))
    advanced = history.advanced and quiet_for < history.quiet_for + watched_for
    return replace(
        history, calls=calls, pauses=tuple(pauses), quiet_for=quiet_for, advanced=advanced
    )


def _interval(earlier: Collective, later: Collective) -> float:
    return later.issued_at - earlier.issued_at if later.issued_at and earlier.issued_at else 0.0


def usual_pause(history: History) -> float:
    """A pause counts if it has come twice, or followed the same call the last time round.

    A single long one elsewhere, as at start-up, says nothing of the pace.
    """
    recurring = history.pauses[1] if len(history.pauses) > 1 else 0.0
    for later, earlier in itertools.pairwise(reversed(history.calls)):
        if _kind(earlier) == _kind(history.calls[-1]):
            return max(recurring, _interval(earlier, later))
    return recurring


def _kind(call: Collective) -> tuple[object, ...]:
    return call.group, call.operation, call.shapes


def _works(actor: Actor) -> str | None:
    """For a thread that no other rank waits for, moving on is progress enough."""
    if actor.thread.motion in (Motion.STILL, Motion.UNKNOWN):
        return None
    if actor.thread.motion is Motion.MOVING and actor.thread.python:
        return "the code moved on while it was watched, and no rank waits for another"
    wrote = actor.process.wrote_output
    return "output was written while it was watched, and no rank waits" if wrote else None
