"""Signs that a rank is getting on with its work."""

import itertools

from rankle.analysis.call_needs import blocked_call, is_transferring
from rankle.analysis.job import Job
from rankle.analysis.nodes import Actor
from rankle.model.snapshot import History
from rankle.model.threads import CallKind, Motion
from rankle.model.wording import duration

_PACE_ALLOWANCE = 1.5
_DATA_CALLS = (CallKind.COLLECTIVE, CallKind.SEND, CallKind.RECEIVE, CallKind.PENDING)


def communicates(job: Job, rank: int | None) -> str | None:
    """How the rank was seen to take part in the job, if it was."""
    process = job.ranks.get(rank) if rank is not None else None
    if process is None or rank is None:
        return None
    if process.history and process.history.advanced:
        return "collectives were issued while the job was watched"
    for actor in job.actors_of(process):
        in_call = actor.thread.python and actor.call and actor.call.kind in _DATA_CALLS
        ran = actor.thread.motion not in (Motion.STILL, Motion.UNKNOWN)
        if in_call and ran and not blocked_call(actor):
            return "messages were exchanged while the job was watched"
    return "data was being transferred" if is_transferring(job, rank) else None


def keeps_pace(job: Job, rank: int | None) -> str | None:
    process = job.ranks.get(rank) if rank is not None else None
    history = process.history if process else None
    if history is None or history.quiet_for is None:
        return None
    usual = usual_pause(history)
    if history.quiet_for > usual * _PACE_ALLOWANCE:
        return None
    return (
        f"the job keeps its usual pace: rank {rank} is {duration(history.quiet_for)} into "
        f"a step of about {duration(usual)}"
    )


def usual_pause(history: History) -> float:
    """A pause counts if it has come twice, or followed the same call the last time round.

    A single long one elsewhere, as at start-up, says nothing of the pace.
    """
    recurring = history.pauses[1] if len(history.pauses) > 1 else 0.0
    last = history.calls[-1] if history.calls else None
    for later, earlier in itertools.pairwise(reversed(history.calls)):
        alike = last and all(
            getattr(earlier, name) == getattr(last, name)
            for name in ("group", "operation", "shapes")
        )
        if alike and later.issued_at and earlier.issued_at:
            return max(recurring, later.issued_at - earlier.issued_at)
    return recurring


def works(actor: Actor) -> str | None:
    """For a thread that no other rank waits for, moving on is progress enough."""
    if actor.halted or actor.thread.motion in (Motion.STILL, Motion.UNKNOWN):
        return None
    if actor.thread.motion is Motion.MOVING and actor.thread.python:
        return "the code moved on while it was watched, and no rank waits for another"
    wrote = actor.process.wrote_output
    return "output was written while it was watched, and no rank waits" if wrote else None
