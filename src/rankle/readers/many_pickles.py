"""Reads the pickles of a large job on every processor.

Checking a pickle takes longer than loading it. So a worker loads it unchecked, but with no
globals, and under limits on memory and time. Whatever fails there is left to the careful reader.
"""

import contextlib
import multiprocessing
import os
import resource
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial

from rankle.readers.documents import pickle_readers, read_pickled
from rankle.readers.evidence import Evidence
from rankle.readers.files.pickles import LARGEST_PICKLE, is_pickle, load_unchecked

_FEWEST, _BATCH, _MOST_WORKERS = 32, 32, 16
_MORE_MEMORY, _SECONDS_A_FILE = 2 << 30, 10


def read_many(paths: Sequence[str], evidence: Evidence) -> set[str]:
    """Returns the paths that it has read."""
    # A program with threads cannot safely fork.
    if len(paths) < _FEWEST or threading.active_count() > 1:
        return set()
    dumps = [path for path in paths if _is_pickle(path)]
    if len(dumps) < _FEWEST or not pickle_readers():
        return set()
    read = partial(_read_batch, among=len(dumps))
    batches = [dumps[at : at + _BATCH] for at in range(0, len(dumps), _BATCH)]
    workers = min(len(os.sched_getaffinity(0)), len(batches), _MOST_WORKERS)
    done: set[str] = set()
    with (
        contextlib.suppress(BrokenExecutor, OSError, MemoryError),
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _confine) as pool,
    ):
        for found in pool.map(read, batches):
            evidence.absorb(found)
            done |= found.recognised
    return done


def _is_pickle(path: str) -> bool:
    with contextlib.suppress(OSError, ValueError):
        if path.isprintable() and os.path.isfile(path) and os.path.getsize(path) <= LARGEST_PICKLE:
            with open(path, "rb", buffering=0) as file:
                return is_pickle(file.read(2))
    return False


def _confine() -> None:
    with open("/proc/self/statm") as sizes:
        limit = int(sizes.read().split()[0]) * resource.getpagesize() + _MORE_MEMORY
    with contextlib.suppress(ValueError):  # It is lower already.
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _read_batch(paths: Sequence[str], among: int) -> Evidence:
    whole = Evidence()
    for path in paths:
        signal.alarm(_SECONDS_A_FILE)
        with contextlib.suppress(Exception), open(path, "rb") as file:
            one = Evidence()
            read_pickled(path, load_unchecked(file), one, among)
            if not one.failures:
                whole.absorb(one)
    signal.alarm(0)
    return whole
