"""Ends processes that Rankle started, and leaves none behind."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Collection

from rankle.collect.linux import procfs
from rankle.collect.linux.deadline import for_each
from rankle.collect.linux.procfs import Stat
from rankle.collect.process.target import Target
from rankle.collect.tracking import Tracker
from rankle.knowledge import catalog

_GRACE_SECONDS = 1.0
_TIDYING_SECONDS = 5.0
_KILL_SECONDS = 5.0


def end_job(tracker: Tracker) -> None:
    """Ends all that is tracked, with no more noise in the log than tidying up takes."""
    alive = tracker.alive.items()
    launchers = [pid for pid, each in alive if catalog.is_launcher(each.member.arguments)]
    # An agent answers SIGTERM, and the loss of a rank, with a traceback. All it started is here.
    for pid, answer in zip(launchers, for_each(_is_node_agent, launchers, 1.0), strict=True):
        if answer is True:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
    end_descendants(tracker.root, tidying=launchers)


def _is_node_agent(pid: int) -> bool:
    threads = Target(pid).python_threads(main_only=True)
    return catalog.is_node_agent([frame.described for each in threads for frame in each.frames])


def end_descendants(
    root: int, spare: Callable[[Stat], bool] = lambda _: False, tidying: Collection[int] = ()
) -> None:
    """SIGTERM first, for a launcher to tidy up. A hung process seldom heeds it, so then SIGKILL.

    Those in `tidying` may have processes on other hosts to end, and get longer.
    """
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

    def send(number: int, but: Collection[int] = ()) -> None:
        for pid in survivors():
            with contextlib.suppress(OSError):
                if pid not in but:
                    os.kill(pid, number)

    send(signal.SIGTERM)
    send(signal.SIGCONT)
    began, limit = time.monotonic(), _TIDYING_SECONDS if tidying else _GRACE_SECONDS
    while survivors() and (elapsed := time.monotonic() - began) < limit + _KILL_SECONDS:
        if elapsed > _GRACE_SECONDS:
            send(signal.SIGKILL, but=tidying if elapsed < limit else ())
        time.sleep(0.05)
