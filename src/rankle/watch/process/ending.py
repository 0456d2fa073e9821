"""Ends processes that Rankle started, and leaves none behind."""

import contextlib
import os
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

import psutil

from rankle.collect.linux.deadline import for_each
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


def end_descendants(root: int, spare: Collection[int] = (), tidying: Collection[int] = ()) -> None:
    """SIGTERM first, for a launcher to tidy up. A hung process seldom heeds it, so then SIGKILL.

    Those in `tidying` may have processes on other hosts to end, and get longer. Nothing is reaped,
    as `psutil.wait_procs` would do: the statuses are for the watcher and the wrapper.
    """
    left: list[psutil.Process] = []
    for number in (signal.SIGTERM, signal.SIGCONT):
        _send(number, left := _survivors(root, left, spare))
    began, limit = time.monotonic(), _TIDYING_SECONDS if tidying else _GRACE_SECONDS
    while left := _survivors(root, left, spare):
        if (elapsed := time.monotonic() - began) > _GRACE_SECONDS:
            _send(signal.SIGKILL, [p for p in left if p.pid not in tidying or elapsed > limit])
        if elapsed > limit + _KILL_SECONDS:
            break
        time.sleep(0.05)


def _survivors(
    root: int, known: Sequence[psutil.Process], spare: Collection[int]
) -> list[psutil.Process]:
    """Parents first. One that is `known` is ours still, even if its parent has died."""
    found, children = list(filter(_is_alive, known)), defaultdict(list)
    # `Process.children` gives up where others' processes are closed to us, as with `hidepid=1`.
    for pid in set(psutil.pids()) - {os.getpid(), *spare, *(each.pid for each in found)}:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)
    found += children.pop(root, [])
    for process in found:
        found += children.pop(process.pid, [])
    return list(filter(_is_alive, found))


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        # A main thread that has exited before the others is a zombie too.
        has_exited = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not has_exited
    return False


def _send(number: int, processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
