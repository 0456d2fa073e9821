"""usage: fork_handlers.py KIND LIBRARY. A fork whose handler cannot go on."""

import ctypes
import os
import sys
import threading
import time

import stage

kind, library = sys.argv[1], ctypes.CDLL(sys.argv[2])
registry, held, forked = threading.Lock(), threading.Event(), threading.Event()


def flush_registry():
    with registry:
        pass


def hold_registry(wait):
    with registry:
        held.set()
        wait()


def in_background(function, *arguments):
    if stage.FAULTY:
        threading.Thread(target=function, args=arguments, name="keeper", daemon=True).start()
        held.wait() if function is hold_registry else library.wait_until_held()


if kind == "native-before":
    library.guard_before_fork()
    in_background(library.work_in_pool, ctypes.CFUNCTYPE(None)(lambda: None), 1)
elif kind == "native-child":
    library.reset_after_fork()
    in_background(library.work_in_pool, ctypes.CFUNCTYPE(None)(forked.wait), 0)
elif kind == "python-slow":
    os.register_at_fork(before=flush_registry)
    in_background(hold_registry, lambda: time.sleep(3600))
else:
    os.register_at_fork(**{kind[len("python-") :]: flush_registry})
    in_background(hold_registry, forked.wait)

stage.ready()
import fork_at_import  # noqa: E402, F401

forked.set()
