"""Two worker processes cross two multiprocessing locks, and their parent polls them for ever."""

import multiprocessing
import time

import stage


def merge(mine, theirs):
    with mine:
        both.wait()
        with theirs:
            pass


locks, both = [multiprocessing.Lock(), multiprocessing.Lock()], multiprocessing.Barrier(2)
workers = [multiprocessing.Process(target=merge, args=order) for order in (locks, locks[::-1])]
for worker in workers:
    worker.start()
stage.ready()
while any(worker.is_alive() for worker in workers):
    time.sleep(0.5)
