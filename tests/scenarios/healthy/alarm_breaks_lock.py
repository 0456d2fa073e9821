"""A wait for a lock that its own thread holds is ended by an alarm, whose handler raises."""

import signal
import threading

import stage


def give_up(*_):
    raise TimeoutError


lock = threading.Lock()
signal.signal(signal.SIGALRM, give_up)
signal.alarm(int(stage.spell()))
try:
    with lock, lock:
        pass
except TimeoutError:
    print("went on without it")
