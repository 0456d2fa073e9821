"""A party waits at a barrier with a lock that the other needs. The barrier has its own limit."""

import threading

import stage

weights, holding = threading.Lock(), threading.Event()
step = threading.Barrier(2, timeout=stage.spell())


def meet():
    try:
        step.wait()
    except threading.BrokenBarrierError:
        print("going on alone")


def replica():
    with weights:
        holding.set()
        meet()


threading.Thread(target=replica).start()
holding.wait()
with weights:
    meet()
