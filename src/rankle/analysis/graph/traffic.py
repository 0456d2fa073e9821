"""Signs that data is on its way between ranks."""

from rankle.analysis.job.index import Job
from rankle.knowledge import catalog
from rankle.model.snapshot import Process
from rankle.model.threads import Motion

_TRANSFERRING = 0.05
_MOVES = (Motion.LOOPING, Motion.MOVING)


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
    return any(
        each.talks_unasked and each.name in process.versions for each in catalog.known().packages
    )
