"""A registry's callback takes the registry's lock again, beside a log listener and an idle pool."""

import logging.handlers
import queue
import threading
from concurrent.futures import ProcessPoolExecutor

import stage


class Registry:
    def __init__(self):
        self.lock, self.items = threading.Lock(), []

    def size(self):
        with self.lock:
            return len(self.items)

    def add(self, item, then):
        with self.lock:
            self.items.append(item)
            then()


pool, registry, records = ProcessPoolExecutor(2), Registry(), queue.Queue()
item = pool.submit(abs, -1).result()
logging.getLogger().addHandler(logging.handlers.QueueHandler(records))
logging.handlers.QueueListener(records, logging.StreamHandler()).start()
logging.getLogger("job").warning("registering")
stage.ready()
registry.add(item, lambda: logging.getLogger("job").warning("%d items", registry.size()))
