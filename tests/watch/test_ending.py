"""Ending a tree of processes."""

import contextlib
import signal
import sys

import psutil
import pytest
from jobs import wait_until

from rankle.watch.process.ending import end_descendants

# Three children: a parent whose own child ignores SIGTERM, a process whose main thread has
# exited, and a parent that is to be spared.
TREE = """
import ctypes, os, signal, threading, time

def child(name, body=lambda: None):
    if not os.fork():
        body()
        os.mkdir(f"{name}.{os.getpid()}")
        if name == "headless":
            threading.Thread(target=time.sleep, args=[120]).start()
            ctypes.CDLL(None).pthread_exit(None)
        time.sleep(120)
        os._exit(0)

child("parent", lambda: child("deaf", lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN)))
child("headless")
child("spared", lambda: child("spared_child"))
time.sleep(120)
"""


@pytest.fixture
def tree(start):
    job = start([sys.executable, "-c", TREE])
    wait_until(lambda: len(list(job.folder.glob("*.[0-9]*"))) == 5, "the tree")
    found = {
        path.stem: psutil.Process(int(path.suffix[1:])) for path in job.folder.glob("*.[0-9]*")
    }
    wait_until(lambda: found["headless"].status() == psutil.STATUS_ZOMBIE, "the main thread")
    yield job.pid, found
    with contextlib.suppress(psutil.NoSuchProcess):
        found["headless"].kill()  # Its environment, by which a job's processes are found, is gone.


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def test_orphans_are_ended_and_the_spared_keep_their_children(tree):
    root, processes = tree
    processes["parent"].send_signal(signal.SIGSTOP)
    end_descendants(root, spare=[processes["spared"].pid])
    assert {name for name in processes if is_alive(processes[name])} == {"spared", "spared_child"}
    assert is_alive(psutil.Process(root))
