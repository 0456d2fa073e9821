"""Shutdown joins a writer under the lock that it needs, while a sampler records memory use."""

import resource
import threading

import stage


def sample():
    while not finished.wait(0.5):
        samples.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def write():
    closing.wait()
    with journal:
        print("flushed")


journal, closing, finished, samples = threading.Lock(), threading.Event(), threading.Event(), []
threading.Thread(target=sample, daemon=True).start()
writer = threading.Thread(target=write)
writer.start()
stage.ready()
with journal:
    closing.set()
    writer.join()
finished.set()
