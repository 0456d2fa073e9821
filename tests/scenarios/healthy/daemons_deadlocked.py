"""Two daemon threads are deadlocked for good, and the main thread needs neither."""

import threading
import time

import stage

first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)


def report(outer, inner):
    with outer:
        both.wait()
        with inner:
            pass


for locks in ((first, second), (second, first)):
    threading.Thread(target=report, args=locks, daemon=True).start()
time.sleep(stage.spell())
