"""The functions that `rankle` exports, and that its commands stand on."""

import os

from rankle import storage
from rankle.analysis.diagnose import diagnose
from rankle.collect.observe import observe
from rankle.model.errors import RankleError
from rankle.model.report import Report, Verdict
from rankle.model.snapshot import Snapshot
from rankle.model.threads import WaitKind

__all__ = ["capture", "diagnose", "load", "save"]

_FIRST_LOOK = 0.4
_SECOND_LOOK = 2.0


def capture(*pids: int) -> Snapshot:
    """Looks at the running job that the processes belong to, and leaves it as it was.

    Give its launcher or any of its ranks. Raises `RankleError`.
    """
    if not pids:
        raise RankleError("give the pid of the job's launcher, or of one of its ranks")
    snapshot = observe(pids, _FIRST_LOOK)
    report = diagnose(snapshot)
    if _is_settled(snapshot, report):
        return snapshot
    try:
        return observe(pids, _FIRST_LOOK if report.verdict is Verdict.DEADLOCK else _SECOND_LOOK)
    except RankleError:
        return snapshot  # The job has ended meanwhile.


def _is_settled(snapshot: Snapshot, report: Report) -> bool:
    """Whether watching for longer could not change the verdict."""
    if report.verdict is Verdict.HEALTHY:
        return any(process.history and process.history.advanced for process in snapshot.processes)
    # Threads that sleep on each other stay so, but a spin may be about to end.
    threads = (thread for process in snapshot.processes for thread in process.threads)
    spinning = any(
        (thread.wait and thread.wait.kind is WaitKind.SPIN) or (thread.call and thread.call.polls)
        for thread in threads
    )
    return report.verdict in (Verdict.DEADLOCK, Verdict.FAILURE) and not spinning


def save(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    """Writes a snapshot atomically, readable by its owner alone. Raises `RankleError`."""
    storage.write_file(path, storage.encode_snapshot(snapshot))


def load(*paths: str | os.PathLike[str]) -> Snapshot:
    """Reads saved snapshots, logs, stack dumps, recorder dumps and cores into one snapshot.

    A path may be a file, a folder, an archive, or `-` for standard input. One that cannot be read
    becomes a gap. Raises `RankleError` if none can.
    """
    from rankle.collect.cores import read_core
    from rankle.readers.sources import read_sources

    return read_sources([os.fspath(path) for path in paths], read_core)
