"""Ends processes that Rankle started, and leaves none behind."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from rankle.collect import procfs
from rankle.collect.procfs import Stat

_GRACE_SECONDS = 1.0
_KILL_SECONDS = 5.0


def end_descendants(root: int, spare: Callable[[Stat], bool] = lambda _: False) -> None:
    """SIGTERM first, for a launcher to tidy up. A hung process seldom heeds it, so then SIGKILL."""
    known: set[tuple[int, int]] = set()

    def survivors() -> list[int]:
        table = sorted(procfs.all_processes().values(), key=lambda s: (s.started, s.pid))
        parents, found = {root}, []
        for stat in table:
            # One whose parent has just died is ours still, wherever it has been moved.
            is_ours = stat.parent in parents or (stat.pid, stat.started) in known
            if is_ours and stat.pid != os.getpid() and not spare(stat):
                parents.add(stat.pid)
                known.add((stat.pid, stat.started))
                found += [] if stat.exited else [stat.pid]
        return found

    def send(number: int) -> None:
        for pid in survivors():
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    send(signal.SIGTERM)
    send(signal.SIGCONT)
    began = time.monotonic()
    while survivors() and (elapsed := time.monotonic() - began) < _GRACE_SECONDS + _KILL_SECONDS:
        if elapsed > _GRACE_SECONDS:
            send(signal.SIGKILL)
        time.sleep(0.05)
