"""A reaper, three calls away from the lock, takes back a lease that a `with` block holds."""

import threading
import time

import stage


class Leases:
    def __init__(self):
        self.table = {"gpu0": [threading.Lock()]}

    def expire(self):
        for name in self.table:
            take_back(name)


def take_back(name):
    leases.table[name][0].release()


def reap(seconds):
    time.sleep(seconds)
    sweep()


def sweep():
    leases.expire()


leases = Leases()
[lease] = leases.table["gpu0"]
with lease:
    threading.Thread(target=reap, args=(stage.spell(),)).start()
    lease.acquire()
