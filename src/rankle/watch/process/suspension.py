"""Notices, for the watcher, that the job is suspended or resumed, and has the wrapper follow."""

import contextlib
import os
import signal
import threading

from rankle.collect.linux import procfs
from rankle.watch.process.terminal import SUSPEND_YOURSELF, is_suspension

_POLL_SECONDS = 0.1


class Suspension:
    """In a thread, since a person is waiting for a prompt, whatever the watcher is busy with."""

    def __init__(self, job: int, wrapper: int) -> None:
        self._job, self._wrapper = job, wrapper
        self._running = threading.Event()
        self._running.set()
        threading.Thread(target=self._follow, daemon=True).start()

    def sit_out(self) -> bool:
        """Waits for as long as the job is suspended. Returns whether it was."""
        return not self._running.is_set() and self._running.wait()

    def _follow(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                if self._is_suspended():
                    self._running.clear()
                    self._tell(SUSPEND_YOURSELF)
                    while self._is_still_stopped():
                        signal.sigtimedwait([signal.SIGCHLD], _POLL_SECONDS)
                    # Whoever resumed the job may not have known of the wrapper.
                    self._tell(signal.SIGCONT)
                    self._running.set()
                else:
                    signal.sigwait([signal.SIGCHLD])
        self._running.set()

    def _is_suspended(self) -> bool:
        # Nothing is consumed: another thread may be waiting for a stop that it asked for.
        stop = os.waitid(os.P_PID, self._job, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
        return bool(stop and stop.si_code == os.CLD_STOPPED and is_suspension(stop.si_status))

    def _is_still_stopped(self) -> bool:
        return procfs.stat(self._job).state in "Tt"

    def _tell(self, number: int) -> None:
        if os.getppid() == self._wrapper:
            os.kill(self._wrapper, number)
