"""What two failures of one kind have in common, whichever rank, address or test they struck."""

import os
import signal

from rankle.analysis.diagnose import codes
from rankle.analysis.findings.codes import Trait
from rankle.analysis.rules.endings import CRASH, EXIT_STATUS, KILLED, faulting_frames
from rankle.analysis.rules.failures import JOB_FAILED
from rankle.knowledge import cpython, glibc
from rankle.model.endings import Ending
from rankle.model.report import Finding
from rankle.model.snapshot import Role, Snapshot

_NATIVE_DEPTH = 2
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}


def signature(snapshot: Snapshot, finding: Finding) -> str:
    """The finding's kind, and the innermost code that it is about."""
    culprits = finding.culprit_ranks
    endings = (p.ending for p in snapshot.processes if p.rank in culprits or not culprits)
    explained = [ending for ending in endings if ending and ending.is_explained]
    code = codes()[finding.code]
    if code.has(Trait.LAST_WORDS) and explained:
        parts = _of_ending(min(explained, key=lambda ending: ending.at or 0))
    elif code is JOB_FAILED:
        parts = _of_status(snapshot.job_status)
    elif code in (EXIT_STATUS, KILLED, CRASH):
        parts = _of_status(_first_status(snapshot, finding))
    else:
        parts = _of_places(finding)
    return " ".join([finding.code, *parts])


def _of_ending(ending: Ending) -> list[str]:
    if crash := ending.crash:
        native = [f for f in faulting_frames(crash) if not cpython.is_called_by_python(f)]
        names = [glibc.caller([frame]) for frame in native[:_NATIVE_DEPTH]]
        innermost = names or [frame.function for frame in crash.python[:1]]
        return [crash.exception_type or f"signal {crash.signal}", *innermost]
    raised = ending.raised
    assert raised
    return [raised.type, *(f"{_base(f.file)}:{f.line}" for f in raised.frames[:1])]


def _first_status(snapshot: Snapshot, finding: Finding) -> int | None:
    """A rank's children carry its number, and may have ended in other ways."""
    ended = []
    for process in snapshot.processes:
        if (ending := process.ending) and process.rank in (finding.culprit_ranks or [None]):
            status = -ending.crash.signal if ending.crash else process.exit_status
            has_failed = status or ending.unannounced
            if has_failed and ((status or 0) > 0) == (finding.code == EXIT_STATUS.name):
                ended.append(((process.role is Role.LAUNCHER, ending.at or 0), status))
    return min(ended, key=lambda each: each[0])[1] if ended else None


def _of_status(status: int | None) -> list[str]:
    if status and status > 0:
        return [f"status {status}"]
    return [_SIGNAL_NAMES[-status]] if status and -status in _SIGNAL_NAMES else []


def _of_places(finding: Finding) -> list[str]:
    """A main thread's own line is often just whichever test or step was running."""
    culprits = set(finding.culprit_ranks)
    places = [p for p in finding.places if not culprits or culprits & {*p.ranks, p.rank}]
    native = [place for place in places if not (place.file or "").endswith((".py", ">"))]
    in_threads = [place for place in places if place.thread]
    return sorted({f"{_base(p.file)}:{p.function}" for p in native or in_threads or places})


def _base(file: str | None) -> str:
    return os.path.basename(file or "")
