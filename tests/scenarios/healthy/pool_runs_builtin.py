"""A pool's worker is inside a task that is written in C, and its callback will set an event."""

import multiprocessing
import threading
import time

import stage

done = threading.Event()
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.starmap_async(time.sleep, [(stage.spell(),)], callback=lambda _: done.set())
    done.wait()
