"""What two failures of one kind have in common, whichever rank, address or test they struck."""

import os
import re

from rankle.analysis.rules.endings import faulting_frames
from rankle.knowledge import cpython, glibc
from rankle.model.report import Finding, Place
from rankle.model.snapshot import Process, Snapshot

_NATIVE_DEPTH = 2
_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+")
_ABOUT_ENDINGS = ("crash", "uncaught-cpp-exception", "abort-at-exit", "uncaught-exception")


def signature(snapshot: Snapshot, finding: Finding) -> str:
    """The finding's kind, and the innermost code that it is about."""
    culprits = [
        process
        for process in snapshot.processes
        if process.ending and process.ending.is_explained
        if process.rank in finding.culprit_ranks or not finding.culprit_ranks
    ]
    if finding.code in _ABOUT_ENDINGS and culprits:
        parts = _of_ending(min(culprits, key=lambda each: (each.ending and each.ending.at) or 0))
    elif finding.code in ("exit-status", "job-failed", "killed"):
        parts = re.findall(r"status \d+|SIG\w+", finding.headline)
    else:
        parts = _of_places(finding)
    return " ".join([finding.code, *parts])


def _of_ending(process: Process) -> list[str]:
    assert process.ending
    if crash := process.ending.crash:
        native = [f for f in faulting_frames(crash) if not cpython.is_called_by_python(f)]
        names = [glibc.caller([frame]) for frame in native[:_NATIVE_DEPTH]]
        innermost = names or [frame.function for frame in crash.python[:1]]
        return [crash.exception_type or f"signal {crash.signal}", *innermost]
    assert process.ending.raised
    raised = process.ending.raised
    return [raised.type, *(f"{_base(f.file)}:{f.line}" for f in raised.frames[:1])]


def _of_places(finding: Finding) -> list[str]:
    """A main thread's own line is often just whichever test or step was running."""
    culprits = set(finding.culprit_ranks)
    places = [p for p in finding.places if not culprits or culprits & {*p.ranks, p.rank}]
    native = [place for place in places if not _is_python(place)]
    in_threads = [place for place in places if place.thread]
    names = {f"{_base(p.file)}:{p.function}" for p in native or in_threads or places}
    return sorted(names) or [_NUMBERS.sub("N", finding.headline)]


def _is_python(place: Place) -> bool:
    return (place.file or "").endswith((".py", ">"))


def _base(file: str | None) -> str:
    return os.path.basename(file or "")
