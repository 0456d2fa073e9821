"""Faults within one process and its children, on every Python that this machine has."""

import subprocess
import sys

import pytest
from faults import text_of
from interpreters import OTHER_PYTHONS
from jobs import SCENARIOS, python

import rankle

CASES = {
    "plain_locks Lock with": ("lock-order", "proven", "zahlungsläufer"),
    "plain_locks RLock with": ("lock-order", "proven", "`pay_with`"),
    "plain_locks RLock acquire": ("lock-order", "proven", "`pay_acquire`"),
    "plain_locks Lock acquire": ("lock-order", "likely", "(inferred)"),
    "plain_finalizer": ("self-deadlock", "proven", "`registry_lock`"),
    "plain_queues": ("wait-cycle", "likely", "Queue `requests`"),
    "plain_queues simple": ("wait-cycle", "likely", "SimpleQueue `requests`"),
    "plain_dead_producer": ("nobody-to-wake", "likely", "Event `loaded`"),
    "plain_join_before_drain": ("full-pipe", "proven", "QueueFeederThread"),
    "plain_shared_lock": ("wait-under-lock", "proven", "`shared`"),
    "plain_sockets tcp": ("wait-cycle", "proven", "the socket to 127.0.0.1:"),
    "plain_sockets unix": ("wait-cycle", "proven", "socket:["),
    "plain_forked_mutex": ("fork-inherited-lock", "proven", "mutex 0x"),
    "plain_lost_task": ("task-lost", "likely", "forgets the task"),
    "plain_exit": ("thread-blocks-exit", "likely", "`daemon=True`"),
    "plain_pool": ("pool-starved", "likely", "pool"),
}
ON_EVERY_PYTHON = [
    "plain_locks Lock with",
    "plain_locks RLock acquire",
    "plain_finalizer",
    "plain_queues",
    "plain_queues simple",
    "plain_shared_lock",
]


def check(start, case, interpreter):
    code, _, mention = CASES[case]
    job = start(python(*case.split(), interpreter=interpreter))
    job.wait_ready()
    _, report = job.settle(code, patient=False)
    [finding] = report.findings
    assert report.verdict == "deadlock"
    assert finding.culprit_ranks == (0,)
    assert finding.places[0].source.endswith("# here")
    assert mention in text_of(finding)
    return finding


@pytest.mark.parametrize("case", CASES)
def test_fault_is_diagnosed(start, case):
    assert check(start, case, sys.executable).certainty == CASES[case][1]


@pytest.mark.parametrize("case", CASES)
def test_healthy_twin_is_no_deadlock(start, case):
    job = start(python(*case.split(), "healthy"))
    job.wait_ready()
    for _ in range(3):
        report = rankle.diagnose(job.glance())
        assert report.verdict in ("healthy", "stall"), report.findings


@pytest.mark.parametrize("interpreter", OTHER_PYTHONS)
@pytest.mark.parametrize("case", ON_EVERY_PYTHON)
def test_job_may_run_another_python(start, case, interpreter):
    check(start, case, interpreter)


@pytest.mark.parametrize("interpreter", OTHER_PYTHONS)
def test_exception_and_gil_are_read_in_another_python(start, interpreter):
    program = """if True:
        import ctypes, stage
        try:
            {}["größe"]
        except KeyError:
            stage.ready()
            stage.native(keep_gil=True).contend_for_mutex(ctypes.CFUNCTYPE(None)(int))
    """
    job = start([interpreter, "-c", program], environment={"PYTHONPATH": str(SCENARIOS)})
    job.wait_ready()
    snapshot, _ = job.settle("gil-deadlock", patient=False)
    [process] = snapshot.processes
    raised = process.threads[0].raised
    assert (raised.type, raised.message, raised.frames[0].line) == ("KeyError", "größe", 4)
    assert [thread.gil.value for thread in process.threads] == ["holds", "waits"]
    version = subprocess.check_output([interpreter, "--version"], text=True).split()[1]
    assert version.startswith(process.versions["python"])


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("compute_with_gil", "gil-held"),
        ("event_beside_heartbeat", "unanswered-wait"),
        ("event_for_signal", "unanswered-wait"),
        ("lock_as_signal", "self-deadlock"),
        ("lock_for_timer", "self-deadlock"),
        ("uninterruptible", "uninterruptible-sleep"),
    ],
)
def test_wait_that_may_end_is_only_a_stall(start, case, code):
    job = start(python("plain_stalls", case))
    job.wait_ready()
    _, report = job.settle(code, patient=False)
    assert report.verdict == "stall"
    assert report.findings[0].places[0].function == case
    assert report.findings[0].places[0].source.endswith("# here")


@pytest.mark.parametrize("interpreter", [sys.executable, *OTHER_PYTHONS])
def test_idle_event_loop_shows_its_await_and_the_task_that_failed(start, interpreter):
    job = start(python("plain_asyncio", interpreter=interpreter))
    job.wait_ready()
    snapshot, report = job.settle("swallowed-exception", patient=False)
    frames = [f for f in snapshot.processes[0].threads[0].python if f.source]
    assert [frame.function for frame in frames] == ["next_batch", "train", "main", "<module>"]
    assert frames[0].source == "return await batches.get()"
    assert "OSError: shard missing" in report.summary
    assert report.findings[0].places[0].source.endswith("# here")
