"""Waits that are no deadlock, though they look like one. The argument chooses."""

import functools
import signal
import sys
import threading
import time

import stage


def heartbeat():
    while True:
        time.sleep(0.05)


def compute_with_gil():
    threading.Thread(target=heartbeat, daemon=True).start()
    stage.native(keep_gil=True).compute_for_ever()  # here


def event_beside_heartbeat():
    threading.Thread(target=heartbeat, daemon=True).start()
    threading.Event().wait()  # here


def event_for_signal():
    told = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: told.set())
    told.wait()  # here


def lock_as_signal():
    def release_later():
        time.sleep(3600)
        gate.release()

    gate = threading.Lock()
    gate.acquire()
    threading.Thread(target=release_later).start()
    gate.acquire()  # here


def lock_for_timer():
    gate = threading.Lock()
    gate.acquire()
    threading.Timer(3600, functools.partial(gate.release)).start()
    gate.acquire()  # here


def uninterruptible():
    stage.native().sleep_uninterruptibly()  # here


stage.ready()
globals()[sys.argv[1]]()
