"""Runs one step on many processes at once, and gives up on those that do not answer.

Reading a process can block for ever (its memory map is locked, its files are on a dead server),
so the threads are daemons and are abandoned, which an executor's cannot be.
"""

import threading
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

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
    for thread in threads:
        # The clock restarts with each result, so that a large job on a busy host is not cut off.
        while thread.is_alive() and (left := finished_at[0] + seconds - time.monotonic()) > 0:
            thread.join(left)
    return list(outcomes)
