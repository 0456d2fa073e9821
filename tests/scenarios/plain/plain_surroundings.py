"""Two threads take two locks in opposite orders, amid things that cannot help. Argument: which."""

import logging
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import stage

index, shards, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
finished, stop = queue.Queue(), threading.Event()
ORDERS = ((index, shards), (shards, index))


class Progress:
    def __init__(self):
        self.beats, self.log, self.is_preempted = 0, logging.getLogger("job"), False

    def beat(self):
        while not stop.wait(0.05):
            self.beats += 1
            self.log.info("alive at %s", time.time())

    def on_sigterm(self, *_):
        self.is_preempted = True
        stop.set()

    def report(self):
        finished.put(self.beats)


def work(outer, inner):
    with outer:
        both.wait()
        with inner:  # here
            pass
    progress.report()


def start_workers(**options):
    workers = [threading.Thread(target=work, args=locks, **options) for locks in ORDERS]
    for worker in workers:
        worker.start()
    return workers


def main_gets():
    start_workers(daemon=True)
    finished.get()


def main_awaits_futures():
    pool = ThreadPoolExecutor(4)
    for future in [pool.submit(work, *locks) for locks in ORDERS]:
        future.result()


def main_polls():
    workers = start_workers()
    while any(worker.is_alive() for worker in workers):
        time.sleep(1)


progress = Progress()
signal.signal(signal.SIGTERM, progress.on_sigterm)
threading.Thread(target=progress.beat, daemon=True).start()
stage.ready()
globals()[sys.argv[1]]()
