"""`pytest --rankle`, on real test files in a process of their own."""

import signal
import sys

from jobs import PATIENCE, SCENARIOS, torchrun

PREAMBLE = "import ctypes, subprocess, threading, stage, pytest\n"


def run_pytest(start, tmp_path, tests):
    (tmp_path / "test_inner.py").write_text(PREAMBLE + tests)
    command = [sys.executable, "-m", "pytest", "--rankle", "-p", "no:cacheprovider", "-q"]
    job = start([*command, tmp_path / "test_inner.py"], environment={"PYTHONPATH": str(SCENARIOS)})
    return job.process.wait(PATIENCE), job


def test_deadlocks_and_crashes_fail_their_own_tests_and_the_rest_go_on(start, tmp_path):
    status, job = run_pytest(
        start,
        tmp_path,
        f"""
def test_hung_ranks():
    subprocess.run({torchrun("receive_cycle")!r}, timeout=300)

def test_crashed_rank():
    subprocess.run({torchrun("failing_rank", "segfault_in_thread")!r}, check=True)

def test_own_lock():
    lock = threading.Lock()
    with lock, lock:
        pass

def test_expected_crash():
    assert subprocess.run([{sys.executable!r}, "-c", "import os; os.abort()"]).returncode
""",
    )
    output = job.output()
    assert status == 1
    assert "3 failed, 1 passed" in output
    assert "::test_hung_ranks\ndeadlock: ranks 0-1 wait for each other in `recv`" in output
    assert "::test_crashed_rank\nfailure: rank 1 has crashed with SIGSEGV" in output
    assert "::test_own_lock\ndeadlock: rank 0 waits for lock `lock`" in output
    assert len(job.incidents()) == 3


def test_diagnosis_is_printed_while_the_gil_is_stuck(start, tmp_path):
    status, job = run_pytest(
        start,
        tmp_path,
        "def test_gil(): stage.native(True).contend_for_mutex(ctypes.CFUNCTYPE(None)(int))",
    )
    assert status == -signal.SIGKILL
    assert "::test_gil\ndeadlock: rank 0 holds the GIL" in job.output()


def test_crash_of_the_test_process(start, tmp_path):
    status, job = run_pytest(start, tmp_path, "def test_it(): stage.native().throw_in_thread()")
    assert status == -signal.SIGABRT
    assert (
        "::test_it\nfailure: rank 0 has aborted on an uncaught `std::out_of_range" in job.output()
    )
