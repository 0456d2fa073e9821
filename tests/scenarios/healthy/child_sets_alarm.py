"""A probe deadlocks in a child, which dies of the alarm that it set. Its parent goes on."""

import multiprocessing
import signal
import threading

import stage


def probe():
    signal.alarm(int(stage.spell()))
    lock = threading.Lock()
    with lock, lock:
        pass


child = multiprocessing.get_context("fork").Process(target=probe)
child.start()
child.join()
