"""Processes with very many threads, and steps that take long."""

import threading
import time

from jobs import python

from rankle.collect.cpython.interpreter import Interpreter
from rankle.collect.linux.deadline import for_each


def test_deadlock_among_800_idle_threads(start):
    job = start(python("many_threads", "800"))
    job.wait_ready()
    snapshot, report = job.settle("lock-order", patient=False)
    assert len(snapshot.processes[0].threads) == 802
    assert all(thread.python and thread.native for thread in snapshot.processes[0].threads)
    assert (report.verdict, report.gaps) == ("deadlock", ())
    assert all(place.source.endswith("# here") for place in report.findings[0].places[:2])


def test_thread_that_never_runs_is_sampled_once(start, monkeypatch):
    job = start(python("many_threads", "20"))
    job.wait_ready()
    job.settle("lock-order", patient=False)
    read, original = [], Interpreter.thread

    def counting(interpreter, address, ident):
        read.append(ident)
        return original(interpreter, address, ident)

    monkeypatch.setattr(Interpreter, "thread", counting)
    job.glance()
    assert len(read) < 3 * len(set(read))


def work_for(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
    return "done"


def test_step_that_keeps_working_is_not_cut_off():
    assert for_each(work_for, [1.5], 0.3, work_seconds=120) == ["done"]


def test_step_that_blocks_or_never_ends_is_given_up():
    released = threading.Event()

    def circle(_):
        while not released.is_set():
            pass

    try:
        [blocked] = for_each(released.wait, [None], 0.1, work_seconds=3600)
        [endless] = for_each(circle, [None], 0.1)
    finally:
        released.set()
    assert isinstance(blocked, TimeoutError)
    assert isinstance(endless, TimeoutError)
