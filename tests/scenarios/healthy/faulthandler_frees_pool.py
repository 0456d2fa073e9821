"""A pool's task deadlocks. Faulthandler's C thread ends that worker, and the job falls back."""

import faulthandler
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import stage


def compile_kernel():
    faulthandler.dump_traceback_later(stage.spell(), exit=True)
    cache = threading.Lock()
    with cache:
        cache.acquire()


with ProcessPoolExecutor(1) as pool:
    try:
        pool.submit(compile_kernel).result()
    except BrokenProcessPool:
        print("running without the compiled kernel")
