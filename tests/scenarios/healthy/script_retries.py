"""A shell script allows an optional step so long, and then goes on."""

import os
import sys
import threading

import stage

if "step" in sys.argv:
    lock = threading.Lock()
    with lock, lock:
        pass
script = f'timeout {stage.spell()} "$0" "$1" step; echo went on'
os.execvp("sh", ["sh", "-c", script, sys.executable, __file__])
