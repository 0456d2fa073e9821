"""A probe deadlocks in a child, which faulthandler ends. Its parent goes on."""

import faulthandler
import multiprocessing
import threading

import stage


def probe():
    faulthandler.dump_traceback_later(stage.spell(), exit=True)
    lock = threading.Lock()
    with lock, lock:
        pass


child = multiprocessing.get_context("fork").Process(target=probe)
child.start()
child.join()
