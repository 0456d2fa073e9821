"""The thread that should set an event has died."""

import threading

import stage


def produce(done, fail):
    if not fail:
        done.set()


for wrong in stage.steps():
    loaded = threading.Event()
    threading.Thread(target=produce, args=(loaded, wrong)).start()
    loaded.wait()  # here
