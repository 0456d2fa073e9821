"""Threads that compute and make calls that would notice a pause. Takes LIBRARY and a case."""

import ctypes
import sys
import threading

import stage

library, with_gil = ctypes.CDLL(sys.argv[1]), ctypes.PyDLL(sys.argv[1])


def beside(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def from_python():
    while True:
        library.compute(300)
        library.network()


def busy():
    beside(library.repeat, library.others, 200)
    beside(library.repeat, library.after_harmless_calls, 50)
    beside(library.repeat, library.network, 50_000)
    beside(from_python)
    stage.ready()
    library.repeat(library.network, 200)


def seldom():
    stage.ready()
    with_gil.repeat(library.network, 1_000_000)


def in_kernel():
    stage.ready()
    library.repeat(library.long_call, 0)


def starving():
    """Calls by turns, and keeps the GIL from a thread that wants it."""
    beside(from_python)
    stage.ready()
    with_gil.repeat(library.long_call, 0)


def computing():
    stage.ready()
    library.compute(ctypes.c_long(1 << 60))


def yielding():
    beside(from_python)
    stage.ready()
    with_gil.yield_for_ever()


def synchronising():
    beside(library.cuCtxSynchronize)
    beside(library.repeat, library.long_call, 0)
    stage.ready()
    library.repeat(library.network, 200)


def ticking():
    stage.ready()
    library.tick()


library.prepare()
globals()[sys.argv[2]]()
