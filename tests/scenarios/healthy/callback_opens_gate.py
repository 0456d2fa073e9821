"""A process pool's future releases a lock when its task ends."""

import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import stage

gate = threading.Lock()
with ProcessPoolExecutor(1, get_context("fork")) as pool:
    gate.acquire()
    pool.submit(time.sleep, stage.spell()).add_done_callback(lambda _: gate.release())
    gate.acquire()
