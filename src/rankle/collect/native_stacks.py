"""Native stacks of a watched process, pausing as few threads as possible."""

import time

from rankle.collect import registers
from rankle.collect.machine import MACHINE
from rankle.collect.procfs import stat
from rankle.collect.registers import Context
from rankle.collect.sampling import Watch, WatchedThread
from rankle.collect.unwind import unwind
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


def read_native_stacks(watch: Watch) -> Exception | None:
    """Fills in each thread's stack. Returns what kept a thread from being paused, if anything."""
    obstacle = None
    memory, space = watch.target.memory, watch.target.space
    for thread in watch.threads.values():
        now = watch.syscall_now(thread)
        if thread.motion is Motion.STILL and thread.syscall and now != thread.syscall:
            thread.last = thread.first  # It has moved on since, so its wait is out of date.
        needs_pause = now is None
        if now:
            known = {MACHINE.stack_pointer: now.stack_pointer}
            context = registers.context_at(now.program_counter, known, memory)
            thread.native, cut_short = unwind(context, space)
            unseen = now.number < 0 or MACHINE.syscalls.get(now.number) in _RESUMED_UNSEEN
            needs_pause = cut_short and unseen and thread.last.state != "D"
        if needs_pause and not isinstance(obstacle, PermissionError):
            try:
                thread.native, _ = unwind(registers.pause_and_copy(thread.tid, memory), space)
                thread.spins = now is None and _may_spin(watch, thread) and _spins(watch, thread)
            except ProcessLookupError:
                continue
            except OSError as error:
                obstacle = error
    return obstacle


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
        context = registers.pause_and_copy(thread.tid, watch.target.memory)
        if any_named(unwind(context, watch.target.space)[0][:3], glibc.YIELDS):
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
