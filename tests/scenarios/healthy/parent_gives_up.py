"""A probe deadlocks in a child. Its parent stops waiting, ends it and goes on."""

import multiprocessing
import threading

import stage


def probe():
    lock = threading.Lock()
    with lock, lock:
        pass


child = multiprocessing.get_context("fork").Process(target=probe)
child.start()
child.join(stage.spell())
child.kill()
child.join()
