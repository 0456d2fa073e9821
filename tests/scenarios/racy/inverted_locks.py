"""Two threads take two locks in opposite orders, but seldom at the same moment."""

import sys
import threading

FAULTY = "healthy" not in sys.argv
index_lock, cache_lock = threading.Lock(), threading.Lock()
index, cache = {}, {}


def insert(key):
    with index_lock:
        index.setdefault(key, 0)
        with cache_lock:
            cache[key] = key


def evict(key):
    first, second = (cache_lock, index_lock) if FAULTY else (index_lock, cache_lock)
    with first:
        cache.pop(key, None)
        with second:
            index.pop(key, None)


threads = [threading.Thread(target=task, args=("shard",)) for task in (insert, evict)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
