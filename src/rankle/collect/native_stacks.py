"""Native stacks of a watched process, pausing as few threads as possible."""

import contextlib
import time

from rankle.collect import procfs, registers
from rankle.collect.machine import MACHINE
from rankle.collect.procfs import Syscall, stat
from rankle.collect.registers import Context
from rankle.collect.sampling import Watch, WatchedThread
from rankle.collect.target import Target
from rankle.collect.unwind import Unwound, unwind
from rankle.knowledge import glibc
from rankle.knowledge.framework import any_named
from rankle.model.threads import Gil, Motion

# The kernel resumes these unseen after a pause. Others would notice: epoll_wait and timed socket
# calls fail with EINTR, and a write returns short (signal(7)). Those keep a shorter stack instead.
_RESUMED_UNSEEN = {
    *("futex", "restart_syscall", "nanosleep", "clock_nanosleep", "poll", "ppoll", "select"),
    *("pselect", "wait4", "waitid", "flock", "fcntl", "open", "openat", "pause", "sigsuspend"),
}
_SPIN_SAMPLES = 6
_SPIN_INTERVAL = 0.01


def read_native_stacks(watch: Watch, *, may_pause: bool) -> Exception | None:
    """Fills in each thread's stack. Returns what kept a thread from being paused, if anything."""
    obstacle = None
    for thread in watch.threads.values():
        now = watch.syscall_now(thread)
        if thread.motion is Motion.STILL and thread.syscall and now != thread.syscall:
            thread.last = thread.first  # It has moved on since, so its wait is out of date.
        needs_pause = now is None
        if now:
            _, unwound = _unwind_untouched(watch.target, now)
            thread.native = unwound.frames
            unseen = now.number < 0 or MACHINE.syscalls.get(now.number) in _RESUMED_UNSEEN
            needs_pause = unwound.needs_registers and unseen and thread.last.state != "D"
        if needs_pause and may_pause and not isinstance(obstacle, PermissionError):
            try:
                thread.native = _unwind_paused(watch.target, thread.tid)[1].frames
                thread.spins = now is None and _may_spin(watch, thread) and _spins(watch, thread)
            except ProcessLookupError:
                continue
            except OSError as error:
                obstacle = error
    return obstacle


def unwind_blocked(target: Target, tid: int) -> tuple[Context, Unwound]:
    """For a thread that is known to be waiting, or about to."""
    if now := procfs.syscall(target.pid, tid):
        untouched = _unwind_untouched(target, now)
        if untouched[1].needs_registers:
            with contextlib.suppress(OSError):
                return _unwind_paused(target, tid)
        return untouched
    return _unwind_paused(target, tid)


def _unwind_untouched(target: Target, call: Syscall) -> tuple[Context, Unwound]:
    known = {MACHINE.stack_pointer: call.stack_pointer}
    context = registers.context_at(call.program_counter, known, target.memory)
    return context, unwind(context, target.space, target.memory)


def _unwind_paused(target: Target, tid: int) -> tuple[Context, Unwound]:
    context = registers.pause_and_copy(tid, target.memory)
    return context, unwind(context, target.space, target.memory)


def _may_spin(watch: Watch, thread: WatchedThread) -> bool:
    """A spin matters, and is worth more pauses, only in a thread that keeps others from the GIL."""
    starves_others = any(watch.gil(other) is Gil.WAITS for other in watch.threads.values())
    holds = watch.gil_is_stuck and thread is watch.gil_holder
    return holds and starves_others and thread.motion is Motion.REPEATING


def _spins(watch: Watch, thread: WatchedThread) -> bool:
    """A computation changes its registers or its stack. A spin comes back to the same state."""
    seen: list[tuple[object, ...]] = []
    for _ in range(_SPIN_SAMPLES):
        _let_run(thread)
        context, unwound = _unwind_paused(watch.target, thread.tid)
        if any_named(unwound.frames[:3], glibc.YIELDS):
            return True
        seen.append(_state(context))
    return len(set(seen)) <= _SPIN_SAMPLES // 2


def _state(context: Context) -> tuple[object, ...]:
    return *context.registers.values(), context.stack[:1024]


def _let_run(thread: WatchedThread) -> None:
    """On a busy host the thread may get no CPU between two samples, and so look unchanged."""
    before, give_up = stat(thread.pid, thread.tid).cpu_seconds, time.monotonic() + 0.3
    while stat(thread.pid, thread.tid).cpu_seconds == before and time.monotonic() < give_up:
        time.sleep(_SPIN_INTERVAL)
