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

from rankle.collect import procfs

_MOST_ROUNDS, _GLANCES = 3, 10

Item = TypeVar("Item")
Result = TypeVar("Result")


def for_each(
    step: Callable[[Item], Result], items: Iterable[Item], seconds: float
) -> list[Result | Exception]:
    """Each item's result, or what it raised; `TimeoutError` if it had not returned in time."""
    work = list(items)
    outcomes: list[Result | Exception] = [TimeoutError() for _ in work]
    finished_at = [time.monotonic()]

    def run(index: int) -> None:
        try:
            outcomes[index] = step(work[index])
        except Exception as error:
            outcomes[index] = error
        finished_at[0] = time.monotonic()

    threads = [threading.Thread(target=run, args=(i,), daemon=True) for i in range(len(work))]
    for thread in threads:
        thread.start()
    for _ in range(_MOST_ROUNDS):
        for thread in threads:
            # The clock restarts with each result, so that a large job is not cut off.
            while thread.is_alive() and (left := finished_at[0] + seconds - time.monotonic()) > 0:
                thread.join(left)
        if not _is_working([thread for thread in threads if thread.is_alive()]):
            break
        finished_at[0] = time.monotonic()
    return list(outcomes)


def _is_working(threads: list[threading.Thread]) -> bool:
    """On an overloaded host, a step is slow without being blocked."""
    for _ in range(_GLANCES if threads else 0):
        for thread in threads:
            with contextlib.suppress(OSError):
                if procfs.stat(os.getpid(), thread.native_id).state == "R":
                    return True
        time.sleep(0.02)
    return False
