"""Runs one step on many processes at once, and gives up on those that do not answer.

Reading a process can block for ever (its memory map is locked, its files are on a dead server),
so the threads are daemons and are abandoned, which an executor's cannot be.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from rankle.collect.linux import procfs

_MOST_ROUNDS, _GLANCES = 3, 40

Item = TypeVar("Item")
Result = TypeVar("Result")


def for_each(
    step: Callable[[Item], Result], items: Iterable[Item], seconds: float, work_seconds: float = 0
) -> list[Result | Exception]:
    """Each item's result, or what it raised; `TimeoutError` if it had not returned in time.

    Steps are given up when all have been blocked for `seconds`. Those that keep working get three
    times as long, or `work_seconds` of CPU time if that is more. There is a limit because damaged
    memory can send a reader round in circles.
    """
    work = list(items)
    outcomes: list[Result | Exception] = [TimeoutError() for _ in work]
    finished_at, most_cpu = [time.monotonic()], time.process_time() + work_seconds

    def run(index: int) -> None:
        try:
            outcomes[index] = step(work[index])
        except Exception as error:
            outcomes[index] = error
        finished_at[0] = time.monotonic()

    threads = [threading.Thread(target=run, args=(i,), daemon=True) for i in range(len(work))]
    for thread in threads:
        thread.start()
    worked_at, used = time.monotonic(), dict[int | None, float]()
    for thread in threads:
        thread.join(seconds / _GLANCES)
        while thread.is_alive():
            now = time.monotonic()
            if _have_worked(threads, used):
                worked_at = now
            # The clock restarts with each result, so that a large job is not cut off.
            waited = now - finished_at[0]
            is_blocked = min(waited, now - worked_at) > seconds
            is_endless = waited > _MOST_ROUNDS * seconds and time.process_time() > most_cpu
            if is_blocked or is_endless:
                return list(outcomes)
            thread.join(seconds / _GLANCES)
    return list(outcomes)


def _have_worked(threads: list[threading.Thread], used: dict[int | None, float]) -> bool:
    """Whether one has used a CPU since the last call, or on an overloaded host waits for one."""
    for thread in filter(threading.Thread.is_alive, threads):
        with contextlib.suppress(OSError):
            stat = procfs.stat(os.getpid(), thread.native_id)
            before, used[thread.native_id] = used.get(thread.native_id, 0), stat.cpu_seconds
            if stat.state == "R" or stat.cpu_seconds > before:
                return True
    return False
