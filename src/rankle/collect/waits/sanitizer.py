"""Waits for a lock inside a sanitizer's runtime. Those keep no owner, so stacks must tell."""

from rankle.collect.linux import procfs
from rankle.collect.process.sampling import Watch, WatchedThread
from rankle.collect.waits.syscalls import resumed_name
from rankle.knowledge import glibc, sanitizers
from rankle.knowledge.framework import any_named
from rankle.model.threads import Motion, Wait, WaitKind


def sanitizer_wait(watch: Watch, thread: WatchedThread) -> Wait | None:
    """Only a thread that is itself inside the runtime can hold such a lock."""
    if not (_sleeps_on_lock(thread) or _spins_on_lock(thread)):
        return None
    wait = Wait(WaitKind.MUTEX, f"a lock inside {sanitizers.name_in(thread.native)}")
    others = [t for t in watch.threads.values() if t is not thread and not _keeps_house(t)]
    if not others and procfs.stat(watch.pid).forked:
        forking = sanitizers.holds_locks_for_fork(thread.native)
        return Wait(wait.kind, wait.what, (thread.party,) * forking, owner_gone=not forking)
    if not _sleeps_on_lock(thread):
        return None  # With others about, a spin may be plain contention.
    inside = [other for other in others if sanitizers.runs_own_code(other.native)]
    holders = (
        [each for each in (thread, *others) if sanitizers.holds_locks_for_fork(each.native)]
        or [each for each in inside if not _sleeps_on_lock(each)]
        or [thread, *inside]
    )
    # One that was seen to run may have been in the runtime, or may be a thread that is starting.
    helpers = tuple(
        other.party
        for other in others
        if other.motion is not Motion.STILL and (other.last.state != "S" or other in inside)
    )
    return Wait(wait.kind, wait.what, tuple(each.party for each in holders), helpers=helpers)


def _sleeps_on_lock(thread: WatchedThread) -> bool:
    """The runtime makes its system calls itself, so the innermost frame is its own."""
    return (
        thread.motion is Motion.STILL
        and any(map(glibc.in_sanitizer, thread.native[:1]))
        and sanitizers.runs_own_code(thread.native)
        and resumed_name(thread) == "futex"
    )


def _spins_on_lock(thread: WatchedThread) -> bool:
    return (
        thread.motion is Motion.REPEATING
        and sanitizers.runs_own_code(thread.native)
        and any_named(thread.native[:3], glibc.YIELDS)
    )


def _keeps_house(thread: WatchedThread) -> bool:
    """The runtime's own thread, which wakes ten times a second in any process."""
    sleeps = "sleep" in resumed_name(thread)
    return sleeps and bool(thread.native) and not glibc.above_runtime(thread.native)
