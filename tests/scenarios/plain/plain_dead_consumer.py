"""The thread that drains a bounded queue dies of an exception."""

import queue
import threading

import stage

metrics = queue.Queue(maxsize=1)


def write():
    while True:
        if metrics.get():
            raise ValueError("disk quota")  # here


threading.Thread(target=write, daemon=True).start()
for wrong in stage.steps():
    metrics.put(wrong)
