"""usage: sanitized.py KIND. Jobs for ThreadSanitizer, without torch."""

import ctypes
import os
import subprocess
import sys
import threading

import stage

kind = sys.argv[1]
HAS_RUNTIME = "grep -c libtsan /proc/$$/maps"


def race():
    import tally

    tally.count(not stage.FAULTY)


if kind == "race":
    race()
elif kind == "race-then-crash":
    race()
    ctypes.string_at(0)  # here
elif kind == "race-then-deadlock":
    race()
    lock = threading.Lock()
    with lock, lock:
        pass
elif kind == "children":
    assert hasattr(ctypes.CDLL(None), "__tsan_init")
    assert "libtsan" not in os.environ["LD_PRELOAD"]
    assert "history_size=3" in os.environ["TSAN_OPTIONS"]
    assert subprocess.run(["bash", "-c", HAS_RUNTIME], capture_output=True).stdout == b"0\n"
    assert os.system(f"test $({HAS_RUNTIME}) = 0") == 0
    shell = os.posix_spawnp("bash", ["bash", "-c", f"test $({HAS_RUNTIME}) = 0"], os.environ)
    assert os.waitpid(shell, 0)[1] == 0
    assert os.system(f"env {sys.executable} {__file__} race") == 0
elif kind == "threads-after-fork":
    # Python's own threads are detached, and the runtime forgets their ids.
    libc = ctypes.CDLL(None)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
    if (child := os.fork()) == 0:
        feeder = threading.Thread(target=int)
        feeder.start()
        feeder.join()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
elif kind == "reenters":
    stage.ready()
    ctypes.CDLL(None).misuse_mutex()  # here
