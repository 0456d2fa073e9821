"""`attach` leaves a job as it found it, however Rankle ends."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from jobs import RANKLE, python, wait_until

from rankle.collect import procfs, registers
from rankle.collect.memory import open_memory

KILLS = int(os.environ.get("RANKLE_TEST_KILLS", "20"))


def thread_states(pid):
    return {procfs.stat(pid, tid).state for tid in procfs.thread_ids(pid)}


def kill_while_it_traces(pid, chance):
    """Whether SIGKILL reached Rankle's process group just after it had begun to trace."""
    rankle = subprocess.Popen(
        [*RANKLE, "attach", str(pid)], start_new_session=True, stdout=subprocess.DEVNULL
    )
    status = os.open(f"/proc/{pid}/status", os.O_RDONLY)
    try:
        while rankle.poll() is None:
            if b"TracerPid:\t0\n" not in os.pread(status, 1024, 0):
                moment = time.perf_counter() + chance.choice([0, chance.random() * 3e-4])
                while time.perf_counter() < moment:
                    pass
                os.killpg(rankle.pid, signal.SIGKILL)
                return True
        return False
    finally:
        os.close(status)
        rankle.wait()


def test_killing_rankle_while_it_traces_leaves_no_thread_stopped(start):
    # A thread that is running has to be paused, and this one is paused several times.
    job = start(python("plain_stalls", "compute_with_gil"))
    job.wait_ready()
    chance, hits = random.Random(0), 0
    for _ in range(4 * KILLS):
        hits += kill_while_it_traces(job.pid, chance)
        wait_until(lambda: not thread_states(job.pid) & set("Tt"), "the job to run", 10)
        if hits == KILLS:
            break
    assert hits == KILLS


def test_stopped_job_stays_stopped(start):
    job = start(python("plain_stalls", "compute_with_gil"))
    job.wait_ready()
    os.kill(job.pid, signal.SIGSTOP)
    wait_until(lambda: thread_states(job.pid) == {"T"}, "the job to stop")
    job.settle("rank-stopped", patient=False)
    registers.pause_and_copy(job.pid, open_memory(job.pid))
    wait_until(lambda: thread_states(job.pid) == {"T"}, "the job to be stopped still", 10)
    assert job.glance().processes[0].state.value == "stopped"


def test_signals_that_arrive_during_pauses_are_all_delivered(start):
    program = """if True:
        import os, signal, time
        got = []
        signal.signal(signal.SIGUSR1, lambda *_: got.append(1))
        open("ready.%d" % os.getpid(), "w").close()
        sent = 0
        while not os.path.exists("enough"):
            os.kill(os.getpid(), signal.SIGUSR1)
            sent += 1
        print(sent - len(got), "lost")
    """
    job = start([sys.executable, "-c", program])
    job.wait_ready()
    memory = open_memory(job.pid)
    for _ in range(500):
        registers.pause_and_copy(job.pid, memory)
    (job.folder / "enough").touch()
    job.process.wait(60)
    assert job.output() == "0 lost\n"


@pytest.mark.parametrize(
    "call",
    [
        "libc.epoll_wait(libc.epoll_create1(0), bytes(12), 1, -1)",
        "libc.write(os.pipe()[1], bytes(1 << 20), 1 << 20)",
    ],
)
def test_call_that_would_notice_a_pause_is_not_disturbed(start, call):
    program = f"import ctypes, os; libc = ctypes.CDLL(None); print(flush=True); {call}"
    job = start([sys.executable, "-c", program])
    wait_until(lambda: job.output() and thread_states(job.pid) == {"S"}, "the call to block")
    before = Path(f"/proc/{job.pid}/syscall").read_text()
    [process] = job.glance().processes
    assert process.threads[0].native
    assert Path(f"/proc/{job.pid}/syscall").read_text() == before
    assert job.process.poll() is None


def test_thread_that_cannot_be_paused_is_released(start):
    job = start(python("plain_stalls", "uninterruptible"))
    wait_until(lambda: job.wait_ready() and thread_states(job.pid) == {"D"}, "the vfork")
    with pytest.raises(TimeoutError):
        registers.pause_and_copy(job.pid, open_memory(job.pid))
    status = f"/proc/{job.pid}/status"
    wait_until(lambda: procfs.fields(status)["TracerPid"] == "0", "its release", 10)
