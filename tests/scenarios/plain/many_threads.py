"""Two threads take two locks in opposite order, beside as many idle threads as it is told."""

import sys
import threading

import stage

index, journal = threading.Lock(), threading.Lock()
both_hold_one, closing = threading.Barrier(2, stage.ready), threading.Event()


def compact():
    with journal:
        both_hold_one.wait()
        with index:  # here
            pass


for _ in range(int(sys.argv[1])):
    threading.Thread(target=closing.wait, daemon=True).start()
threading.Thread(target=compact, daemon=True).start()
with index:
    both_hold_one.wait()
    with journal:  # here
        pass
