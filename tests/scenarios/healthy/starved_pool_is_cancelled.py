"""A pool's only worker waits for a task queued behind it, until a scheduler cancels that task."""

import sched
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import stage

pool, agenda = ThreadPoolExecutor(1), sched.scheduler()


def request():
    lookup = pool.submit(sum, [1, 2])
    agenda.enter(stage.spell(), 0, lookup.cancel)
    threading.Thread(target=agenda.run).start()
    try:
        return lookup.result()
    except CancelledError:
        return 0


print(pool.submit(request).result())
