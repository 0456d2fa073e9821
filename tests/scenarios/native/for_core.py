"""Calls the native function that the argument names, or keeps the GIL from a thread for good."""

import ctypes
import os
import sys
import threading
import time

import stage


def count():
    while True:
        time.sleep(0.001)


def step(name):
    if name == "hang":
        threading.Thread(target=count, name="counter", daemon=True).start()
        # Lets a debugger that is no ancestor attach: PR_SET_PTRACER, PR_SET_PTRACER_ANY.
        ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))
        stage.ready()
        ctypes.PyDLL(None).pause()
    getattr(stage.native(), name)()


os.environ["RANK"] = "2"
step(sys.argv[1])
