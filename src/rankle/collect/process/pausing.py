"""Which threads may be paused, where a stack can be had in no other way.

A pause makes a signal seem pending. A thread that is in epoll_wait, sigtimedwait, semop,
io_getevents or a timed socket call then gets EINTR, and a long transfer returns short (signal(7)).
Nothing shows whether a running thread is in such a call. But those calls block, or take time in the
kernel, so a thread that does neither for long enough is not making them.
"""

from collections import Counter

from rankle.collect.linux import registers
from rankle.collect.linux.registers import Context
from rankle.collect.process.sampling import Counters, Watch, WatchedThread, read_counters
from rankle.knowledge import catalog
from rankle.model.threads import Gil, Motion

# The kernel resumes these unseen after a pause.
_RESUMED_UNSEEN = {
    *("futex", "restart_syscall", "nanosleep", "clock_nanosleep", "poll", "ppoll", "select"),
    *("pselect", "wait4", "waitid", "flock", "fcntl", "open", "openat", "pause", "sigsuspend"),
}
_TICK = 0.011  # /proc counts CPU time in hundredths of a second.
_LEAST_CPU, _LEAST_TURNS = 0.05, 8
QUIET_SECONDS = 1.5


class Pauser:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        spinning = "|".join(catalog.known().spinning_libraries)
        self._has_spinners = bool(watch.target.space.libraries(spinning))
        starved = any(watch.gil(thread) is Gil.WAITS for thread in watch.threads.values())
        self.gil_hog = watch.gil_holder if starved and watch.gil_is_stuck else None
        """The thread that keeps others from the GIL."""
        self._pauses = Counter[int]()

    def needs(self, thread: WatchedThread) -> bool:
        """Whether the diagnosis turns on where in native code this running thread is."""
        if thread.motion is not Motion.REPEATING:
            return False  # Its Python frames show that it is getting on.
        keeps_gil = self._watch.gil_is_stuck and thread is self._watch.gil_holder
        return keeps_gil or thread.tid == thread.pid or self._has_spinners

    def misses(self, thread: WatchedThread) -> bool:
        """Whether a wait may go unseen without this stack, which the diagnosis `needs`."""
        calls_them = bool(thread.python) or thread.tid == thread.pid
        return thread is self.gil_hog or (self._has_spinners and calls_them)

    def copy_running(self, thread: WatchedThread) -> Context | None:
        """None unless it has been seen to make no call that would notice."""
        first, now = thread.first, read_counters(thread.pid, thread.tid)
        cpu, turns = now.cpu_seconds - first.cpu_seconds, now.switches - first.switches
        # On a loaded host, a thread may have been woken inside a call and have hardly run since.
        is_known = now.at - first.at >= QUIET_SECONDS and (
            cpu >= _LEAST_CPU or turns >= _LEAST_TURNS
        )
        return self._copy(thread, "R") if is_known and self.is_quiet(thread, now) else None

    def copy_blocked(self, thread: WatchedThread) -> Context | None:
        """One that wakes now and then may be in another call by the time that the pause lands."""
        if thread.motion is not Motion.STILL or not thread.syscall or thread.last.state == "D":
            return None
        if thread.python and catalog.rests(thread.python, ()):
            return None  # It is idle, whatever lies between its Python frames.
        unseen = thread.syscall.number < 0 or thread.syscall_name in _RESUMED_UNSEEN
        return self._copy(thread, thread.last.state) if unseen else None

    def is_quiet(self, thread: WatchedThread, now: Counters) -> bool:
        """Whether it has shown no sign of such a call so far."""
        first = thread.first
        cpu = now.cpu_seconds - first.cpu_seconds
        kernel = now.kernel_seconds - first.kernel_seconds
        if first.state != "R" or now.transfers != first.transfers:
            return False
        if now.sleeps != self._sleeps_expected(thread):
            return False
        if self._has_spinners or thread is self.gil_hog:
            # A spin that yields or polls comes back from the kernel, and a long transfer does not.
            return kernel < _LEAST_CPU or cpu - kernel > kernel / 20
        return kernel < _TICK

    def _sleeps_expected(self, thread: WatchedThread) -> int:
        # Each of our own pauses counts as one time that it blocked.
        return thread.first.sleeps + self._pauses[thread.tid]

    def _copy(self, thread: WatchedThread, state: str) -> Context | None:
        expected = registers.Expected(state, self._sleeps_expected(thread))
        context = registers.pause_and_copy_if(thread.tid, self._watch.target.memory, expected)
        self._pauses[thread.tid] += context is not None
        return context
