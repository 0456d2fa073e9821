"""Signs that a rank is getting on with its work, or that its data is on its way."""

import heapq
import itertools

from msgspec.structs import replace

from rankle.analysis.job.actors import Actor
from rankle.analysis.job.index import Job
from rankle.knowledge import catalog
from rankle.model.snapshot import MAIN_THREAD, Collective, History, Process
from rankle.model.threads import CallKind, Motion
from rankle.model.wording import duration

_PACE_ALLOWANCE = 1.5
_TRANSFERRING = 0.05
_MOVES = (Motion.LOOPING, Motion.MOVING)
_MESSAGES = "messages were exchanged while the job was watched"
_DATA_CALLS = (CallKind.COLLECTIVE, CallKind.SEND, CallKind.RECEIVE, CallKind.PENDING)


def takes_part(job: Job, rank: int | None, concerned: set[Actor] | None = None) -> str | None:
    if rank is None or (process := job.ranks.get(rank)) is None:
        return None
    actors = job.actors_of(process)
    aside = {a.thread.tid for a in actors if concerned is not None and a not in concerned}
    callers = aside | ({MAIN_THREAD} if process.pid in aside else set())
    history = process.history and _without(process.history, callers, job.snapshot.watched_for)
    if history and history.advanced:
        return "collectives were issued while the job was watched"
    for actor in (each for each in actors if each.thread.tid not in aside and _exchanges(each)):
        if not (actor.waits_for_device and actor.call and actor.call.kind is CallKind.PENDING):
            return _MESSAGES
        if concerned is None:
            return "the GPUs got through their work while the job was watched"
    talkers = [a for a in actors if a.thread.traffic and a.thread.tid not in aside]
    are_blocked = all(actor.blocked_call for actor in talkers)
    if talkers and not (are_blocked and others_account_for_traffic(job)):
        return _MESSAGES
    is_chatter = concerned is not None and talks_unasked(process)
    has_advanced = process.history and process.history.advanced
    if is_transferring(job, rank) and not (has_advanced or is_chatter):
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
    pauses = tuple(heapq.nlargest(2, itertools.starmap(_interval, itertools.pairwise(calls))))
    advanced = history.advanced and quiet_for < history.quiet_for + watched_for
    return replace(history, calls=calls, pauses=pauses, quiet_for=quiet_for, advanced=advanced)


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


def is_transferring(job: Job, rank: int) -> bool:
    process = job.ranks.get(rank)
    return process is not None and (
        process.unsent_bytes > 0
        or any(t.cpu > _TRANSFERRING and catalog.is_transport(t) for t in process.threads)
    )


def others_account_for_traffic(job: Job) -> bool:
    """The ranks of a host share memory, so a change there does not say who wrote."""
    moving = {a.rank for a in job.actors if a.thread.python and a.thread.motion in _MOVES}
    return len(moving) > 1 or any(map(talks_unasked, job.ranks.values()))


def talks_unasked(process: Process) -> bool:
    packages = catalog.known().packages
    return any(each.talks_unasked and each.name in process.versions for each in packages)
