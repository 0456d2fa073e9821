"""`rankle run` on jobs that hang, and on jobs that only seem to."""

import os
import signal
import sys

import pytest
from case import name_of
from jobs import SCENARIOS, python, torchrun, wait_until, watched
from scenarios.torchrun.cases import PERMANENT

import rankle


# The tests of attach diagnose each of them, and `run` shares that code.
@pytest.mark.parametrize("fault", PERMANENT[::2], ids=name_of)
def test_deadlock_is_reported_and_ended(start, fault):
    job = start(watched(fault.arguments()))
    status, report = job.finish()
    assert status == 124
    fault.check(report)
    wait_until(lambda: not job.processes(), "every process to be gone", 10)
    incident = job.incidents()[-1]
    assert f"the incident is in {incident}" in job.output().splitlines()[-1]
    assert rankle.diagnose(rankle.load(incident / "snapshot.rankle")) == report
    assert rankle.diagnose(rankle.load(incident)).findings[0] == report.findings[0]


def test_incident_keeps_the_tail_of_the_output_without_its_secrets(start):
    noise = "yes | head -c 50000000; echo last words, token=plantedsecret"
    script = f"{noise}; exec {' '.join(python('plain_finalizer'))}"
    job = start(["sh", "-c", '"$@" 2>&1 | tail -n 20', "-", *watched(["sh", "-c", script])])
    _, report = job.finish()
    assert report.findings[0].code == "self-deadlock"
    [incident] = job.incidents()
    tail = (incident / "output.log").read_text()
    assert tail.endswith("y\nlast words, token=***\n")
    assert len(tail) < 1_000_000
    assert "registry_lock" in (incident / "report.txt").read_text()


def test_output_of_a_heartbeat_hides_no_deadlock(start):
    program = """if True:
        import threading, time
        def chatter():
            while True:
                print("alive", flush=True)
                time.sleep(0.1)
        threading.Thread(target=chatter, daemon=True).start()
        lock = threading.Lock()
        with lock, lock:
            pass
    """
    assert start(watched([sys.executable, "-c", program])).finish()[0] == 124


def test_keep_leaves_the_job_for_a_debugger(start):
    job = start(watched(python("plain_finalizer"), "--keep"))
    [pid] = job.wait_ready()
    wait_until(lambda: "left running" in job.output(), "the report")
    assert rankle.diagnose(job.glance(pid)).verdict == "deadlock"
    job.process.terminate()
    status, report = job.finish()
    assert (status, report.verdict) == (-signal.SIGTERM, "deadlock")
    assert len(job.incidents()) == 1


def test_rank_that_computes_alone_is_reported_once_and_left_to_finish(start):
    job = start(watched(torchrun("preprocessing", "35")))
    status, report = job.finish()
    assert (status, report.verdict) == (0, "healthy")
    assert job.output().count("stall: rank 0 is still running") == 1
    assert "stall" in report.notes[0]
    assert len(job.incidents()) == 1


def test_script_that_waits_for_a_sleeping_child_holds_nobody_up(start):
    job = start(watched(["sh", "-c", "sleep 20; true"]))
    assert job.finish()[0] == 0
    assert job.output() == ""


def test_deadlock_with_a_way_out_is_reported_and_left_to_take_it(start):
    program = """if True:
        import signal, stage, threading
        gate = threading.Lock()
        signal.signal(signal.SIGUSR1, lambda *_: gate.release())
        with gate:
            stage.ready()
            gate.acquire()
    """
    job = start(watched([sys.executable, "-c", program]), environment={"PYTHONPATH": SCENARIOS})
    [pid] = job.wait_ready()
    wait_until(lambda: "left running" in job.output(), "the report")
    assert "this may yet end: rank 0 is prepared for SIGUSR1" in job.output()
    os.kill(pid, signal.SIGUSR1)
    status, report = job.finish()
    assert (status, report.verdict) == (0, "healthy")


def test_timeout_ends_a_stall(start):
    job = start(watched(torchrun("stopped_rank"), "--timeout", "20"))
    status, report = job.finish()
    assert (status, report.verdict, report.findings[0].culprit_ranks) == (124, "stall", (1,))
    wait_until(lambda: not job.processes(), "every process to be gone", 10)


def test_sigterm_takes_a_last_snapshot_of_a_job_that_is_not_moving(start):
    job = start(watched(torchrun("endless_loop")))
    job.wait_ready(2)
    for _ in range(2):  # Long enough for the watcher to have seen it standing still.
        job.settle("rank-busy", job.pid_of(0), waiting=(0,))
    job.process.terminate()
    _, report = job.finish()
    assert (report.verdict, report.findings[0].culprit_ranks) == ("stall", (1,))


def test_deadlock_after_a_restart(start):
    job = start(watched(torchrun("restarted", options=["--max-restarts=1"])))
    status, report = job.finish()
    assert (status, report.findings[0].code) == (124, "send-receive-cycle")
    assert "failure: rank 0 has raised `OSError: first attempt`" in job.output()


def test_folder_that_cannot_be_written_costs_only_the_files(start):
    job = start(watched(python("plain_finalizer"), "--folder", "/proc/nowhere"))
    assert job.finish()[0] == 124
    assert "deadlock: rank 0 waits for lock `registry_lock`" in job.output()
    assert "could not keep the incident in /proc/nowhere" in job.output()


def test_thread_that_died_is_the_cause_of_the_wait_for_it(start):
    status, report = start(watched(python("plain_dead_consumer"))).finish()
    finding = report.findings[0]
    assert (status, finding.code) == (124, "thread-died")
    assert "ValueError: disk quota" in finding.headline
    assert finding.places[0].source.endswith("# here")
