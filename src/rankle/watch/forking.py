"""The few process primitives that the wrapper and the watcher share."""

import contextlib
import ctypes
import os
from collections.abc import Callable

_PR_SET_CHILD_SUBREAPER = 36


def fork(body: Callable[[], None]) -> int:
    """Runs `body` in a child, which exits with 0 if that returns and 1 if it raises."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        body()
        status = 0
    finally:
        os._exit(status)


def adopt_orphans() -> None:
    """So that a process whose parent dies stays where it can be found, read and ended."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def keep_only(*descriptors: int) -> None:
    """A helper that held on to a pipe of the job's would keep its reader from seeing the end."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd not in descriptors and fd != null:
            with contextlib.suppress(OSError):
                os.dup2(null, fd) if fd <= 2 else os.close(fd)
