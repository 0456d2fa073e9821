"""A lock is tied to a cached object's life, and a sweeper that names no lock evicts the object."""

import threading
import time
import weakref

import stage


class Model:
    pass


def sweep(cache, expires):
    while True:
        time.sleep(0.2)
        if time.monotonic() > expires:
            cache.clear()


def load(name):
    device.acquire()
    models[name] = Model()
    weakref.finalize(models[name], device.release)


device, models = threading.Lock(), {}
load("small")
threading.Thread(target=sweep, args=(models, time.monotonic() + stage.spell()), daemon=True).start()
load("large")
