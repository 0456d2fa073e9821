"""Saved hunts hold these strings, so they never change."""

import signal

import pytest
from builders import job
from msgspec.structs import replace

import rankle
from rankle.model.endings import Crash, Ending
from rankle.model.snapshot import Process, Role, State
from rankle.reruns.signatures import signature


def ended(status, at=1.0, rank=0, role=Role.RANK, **ending):
    ending = Ending(at, **ending)
    return Process(int(at * 100), role, rank, state=State.EXITED, exit_status=status, ending=ending)


SENT_ABORT = Crash(signal.SIGABRT, sender=7)
CASES = [
    (job(job_status=3), "job-failed status 3"),
    (job(job_status=-9), "job-failed SIGKILL"),
    (job(job_status=-40), "job-failed"),
    (job(ended(3), job_status=1), "exit-status status 3"),
    (job(ended(-15, at=2), ended(4, rank=1)), "exit-status status 4"),
    (job(ended(2, rank=None, role=Role.LAUNCHER)), "exit-status status 2"),
    (job(ended(-9), ended(1, at=2, rank=1), job_status=1), "killed SIGKILL"),
    (job(ended(1), ended(-10, at=2, role=Role.CHILD)), "killed SIGUSR1"),
    (job(ended(-15, at=2), ended(-9, role=Role.CHILD)), "killed SIGKILL"),
    (job(ended(None, crash=SENT_ABORT)), "killed SIGABRT"),
    (job(ended(None, unannounced=True)), "killed"),
    (job(ended(-11, crash=Crash(11))), "crash signal 11"),
    (job(ended(-11)), "crash SIGSEGV"),
]


@pytest.mark.parametrize(("snapshot", "expected"), CASES, ids=[name for _, name in CASES])
def test_signature_owes_nothing_to_the_headline(snapshot, expected):
    finding = rankle.diagnose(snapshot).findings[0]
    assert signature(snapshot, replace(finding, headline="status 99 SIGHUP")) == expected
