"""Waits that a dump does not record, worked out from its stacks. None counts as observed."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from rankle.knowledge import catalog, cpython, glibc
from rankle.knowledge.framework import any_at, any_named
from rankle.model.snapshot import Process, Snapshot
from rankle.model.threads import Frame, Gil, Motion, Party, Thread, Wait, WaitKind

_UNSEEN = "something that the dump does not show"
_SCOPE = re.compile(r"::(?:gil_scoped_acquire|~gil_scoped_release)\b")
_UNNAMED = {
    WaitKind.MUTEX: "a mutex",
    WaitKind.FILE_LOCK: "a file",
    WaitKind.POLL: "a file, a pipe or a socket",
    WaitKind.CHILD: "",
    WaitKind.SLEEP: "",
}
_BLOCKED_NATIVELY = (WaitKind.MUTEX, WaitKind.NATIVE, WaitKind.SPIN)


def with_inferred_waits(snapshot: Snapshot) -> Snapshot:
    processes = (each if each.was_watched else _infer(each) for each in snapshot.processes)
    return replace(snapshot, processes=tuple(processes))


def _infer(process: Process) -> Process:
    # A recorder dump's stand-in for a thread gives way to the real ones.
    real = [thread for thread in process.threads if thread.tid != -1] or process.threads
    threads = [
        replace(thread, wait=_wait_on_stack(thread)) if thread.motion is Motion.UNKNOWN else thread
        for thread in real
    ]
    holder = _gil_holder(threads)
    threads = [_with_parties(process, thread, threads, holder) for thread in threads]
    main = threads[0].python if threads else ()
    forked = len(main) > 1 and any_at(main, cpython.FORKS)
    return replace(process, threads=tuple(threads), forked=forked or process.forked)


def _wait_on_stack(thread: Thread) -> Wait | None:
    if thread.wait:
        return thread.wait
    top = thread.native[:10]
    # py-spy leaves out the interpreter's own frames.
    wants_gil = any_named(top, cpython.TAKES_GIL) or any_named(glibc.above_runtime(top)[:1], _SCOPE)
    if thread.gil is Gil.WAITS or (wants_gil and _blocking(top)):
        return Wait(WaitKind.GIL, "the GIL")
    innermost = thread.python[:1]
    for sites, kind, what in cpython.WAITS_ON_STACK:
        if any_at(innermost, *sites) and not (thread.cpu and kind is not WaitKind.SLEEP):
            return Wait(kind, what, outside=_UNSEEN)
    for known in catalog.known().stack_waits:
        if any_at(thread.python[: known.depth], *known.sites):
            return Wait(known.kind, known.what, outside=_UNSEEN)
    if any_named(top, cpython.TAKES_LOCK):
        return Wait(WaitKind.LOCK, "a Python lock", outside=_UNSEEN)
    if (how := _blocking(top)) is None:
        return None
    return Wait(how, _UNNAMED.get(how, glibc.caller(thread.native)), outside=_UNSEEN)


def _blocking(frames: Sequence[Frame]) -> WaitKind | None:
    """From the frames of the C runtime at the top of a stack."""
    count = next((i for i, frame in enumerate(frames) if not glibc.is_runtime(frame)), len(frames))
    top = frames[: max(count, 1)]
    return next((kind for pattern, kind in glibc.BLOCKING if any_named(top, pattern)), None)


def _kind(thread: Thread) -> WaitKind | None:
    return thread.wait.kind if thread.wait else None


def _gil_holder(threads: Sequence[Thread]) -> Thread | None:
    """Someone holds it if anyone waits: the one thread that Python called and that is stuck."""
    if marked := next((thread for thread in threads if thread.gil is Gil.HOLDS), None):
        return marked
    if not any(_kind(thread) is WaitKind.GIL for thread in threads):
        return None
    from_python = [
        thread
        for thread in threads
        if _kind(thread) is not WaitKind.GIL and thread.gil is Gil.UNKNOWN
        if thread.python or any(map(cpython.is_called_by_python, thread.native))
    ]
    # One that is running Python holds it, and will let go in a moment.
    if any(_kind(thread) is None and not catalog.call_of(thread) for thread in from_python):
        return None
    stuck = [
        thread
        for thread in from_python
        if _kind(thread) in _BLOCKED_NATIVELY and not catalog.call_of(thread)
        if not any(map(cpython.is_interpreter, glibc.above_runtime(thread.native)[:1]))
    ]
    return stuck[0] if len(stuck) == 1 else None


def _with_parties(
    process: Process, thread: Thread, threads: Sequence[Thread], holder: Thread | None
) -> Thread:
    wait = thread.wait
    if wait is None or thread.motion is not Motion.UNKNOWN:
        return thread
    others = [other for other in threads if other is not thread and not catalog.is_idle(other)]
    starved = [other for other in others if _kind(other) is WaitKind.GIL]
    parties: list[Thread] = []
    if wait.kind is WaitKind.GIL:
        parties = [holder] if holder and holder is not thread else []
        wait = replace(wait, outside=None if parties else _UNSEEN)
        thread = replace(thread, gil=Gil.WAITS)
    elif wait.kind is WaitKind.MUTEX:
        elsewhere = (other for other in others if other.wait and other.native != thread.native)
        kin = [other for other in elsewhere if _owners(other) & _owners(thread)]
        parties = (starved if thread is holder else []) or kin
    elif wait.kind is WaitKind.JOIN:
        parties = [other for other in others if other.python]
    elif thread is holder and starved and wait.kind in _BLOCKED_NATIVELY:
        wait = replace(wait, outside=None)
    if parties:
        ids = tuple(Party(process.pid, other.tid) for other in parties)
        wait = replace(wait, parties=ids, outside=_UNSEEN if wait.kind is WaitKind.JOIN else None)
    return replace(thread, wait=wait, gil=Gil.HOLDS if thread is holder else thread.gil)


def _owners(thread: Thread) -> set[str]:
    """Whose code is on the stack. A mutex is seldom shared beyond one library."""
    frames = [f for f in glibc.above_runtime(thread.native) if not cpython.is_called_by_python(f)]
    names = (re.match(r"\w+(?=::)", glibc.short_name(frame.function)) for frame in frames)
    libraries = {glibc.library_name(frame) for frame in frames if frame.library}
    return {name[0] for name in names if name} | libraries
