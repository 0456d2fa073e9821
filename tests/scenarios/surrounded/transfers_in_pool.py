"""Two pool tasks cross two locks. Other workers idle, and the main thread awaits futures."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import stage


class Account:
    def __init__(self):
        self.lock, self.balance = threading.RLock(), 10

    def pay(self, other):
        with self.lock:
            both.wait()
            with other.lock:
                self.balance -= 1
                other.balance += 1


a, b, both = Account(), Account(), threading.Barrier(2)
with ThreadPoolExecutor(4) as pool:
    list(pool.map(time.sleep, [0.1] * 4))
    stage.ready()
    for future in as_completed([pool.submit(a.pay, b), pool.submit(b.pay, a)]):
        future.result()
