"""`attach` leaves a job as it found it, however Rankle ends."""

import ctypes
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from jobs import SCENARIOS, python, wait_until

from rankle.collect.linux import procfs, profiler, registers
from rankle.collect.linux.memory import open_memory

KILLS = int(os.environ.get("RANKLE_TEST_KILLS", "20"))
ATTACHES = int(os.environ.get("RANKLE_TEST_ATTACHES", "4"))
EAGER_TO_PAUSE = """if True:
    import runpy
    from rankle.collect.linux import profiler
    from rankle.collect.process import pausing
    def refuse(*_): raise PermissionError
    profiler._open_event, pausing.QUIET_SECONDS = refuse, 0
    runpy.run_module("rankle", run_name="__main__")
"""


def refuse(*_):
    """As a container's kernel answers perf_event_open."""
    raise PermissionError


@pytest.fixture(scope="module")
def touchy_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("touchy") / "libtouchy.so"
    options = ["-O1", "-fno-omit-frame-pointer", "-shared", "-fPIC", "-pthread"]
    subprocess.run(["cc", *options, "-o", library, SCENARIOS / "native/touchy.c"], check=True)
    return library


@pytest.fixture
def touchy(start, touchy_library):
    def start_case(case):
        job = start(python("touchy", touchy_library, case))
        job.wait_ready()
        return job

    return start_case


@pytest.fixture(params=["perf", "no-perf"])
def has_perf(request, monkeypatch):
    if request.param == "no-perf":
        monkeypatch.setattr(profiler, "_open_event", refuse)
    elif not profiler.is_allowed(os.getpid()):
        pytest.skip("needs perf_event_open")
    return request.param == "perf"


@pytest.fixture
def pauses(monkeypatch):
    """The threads that have been paused."""
    paused, trace = [], registers._trace
    monkeypatch.setattr(
        registers, "_trace", lambda tid, *rest: paused.append(tid) or trace(tid, *rest)
    )
    return paused


def main_functions(job):
    return [frame.function for frame in job.glance().processes[0].threads[0].native]


def thread_states(pid):
    return {procfs.stat(pid, tid).state for tid in procfs.thread_ids(pid)}


def kill_while_it_traces(pid, chance):
    """Whether SIGKILL reached Rankle's process group just after it had begun to trace."""
    command = [sys.executable, "-c", EAGER_TO_PAUSE, "attach", str(pid)]
    rankle = subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL)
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
    # Without perf_event_open, a thread that computes with the GIL has to be paused.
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


@pytest.mark.parametrize("case", ["busy", "seldom", "in_kernel", "starving"])
def test_attaches_cut_no_call_short(touchy, has_perf, pauses, case):
    job = touchy(case)
    for _ in range(ATTACHES):
        job.glance()
    assert (job.output(), job.process.poll()) == ("", None)
    if has_perf or case == "busy":
        assert not pauses


def test_busy_io_thread_is_read_without_a_pause(touchy, has_perf, pauses):
    job = touchy("busy")
    wait_until(lambda: "repeat" in main_functions(job), "its native frames")
    assert not pauses


def test_main_thread_that_only_computes_is_read(touchy, has_perf, pauses):
    job = touchy("computing")
    wait_until(lambda: {"compute", "_start"} <= set(main_functions(job)), "its native frames")
    assert bool(pauses) != has_perf


def test_spin_that_yields_with_the_gil_is_seen(touchy, has_perf):
    job = touchy("yielding")

    def spin():
        wait = job.glance().processes[0].threads[0].wait
        return wait and (wait.kind.value, wait.what) == ("spin", "yield_for_ever")

    wait_until(spin, "the spin")


def test_spin_in_a_library_is_read_beside_calls_that_are_spared(start, touchy_library, has_perf):
    driver = shutil.copy(touchy_library, touchy_library.with_name("libcuda.so.1"))
    job = start(python("touchy", driver, "synchronising"))
    job.wait_ready()

    def operations():
        return [t.call.operation for t in job.glance().processes[0].threads if t.call]

    assert wait_until(operations, "the wait for the GPU") == ["cuCtxSynchronize"]
    assert job.output() == ""


def test_sampling_needs_no_privilege_to_see_the_kernel(touchy, monkeypatch, pauses):
    if not profiler.is_allowed(os.getpid()):
        pytest.skip("needs perf_event_open")
    opens = profiler._open_event
    monkeypatch.setattr(
        profiler, "_open_event", lambda t, flags: opens(t, flags) if flags else refuse()
    )
    job = touchy("yielding")
    wait_until(lambda: "yield_for_ever" in main_functions(job), "its native frames")
    assert not pauses


def test_another_tracer_is_a_gap_only_where_a_pause_is_needed(touchy, has_perf):
    job = touchy("computing")
    assert ctypes.CDLL(None).ptrace(0x4206, job.pid, None, None) == 0  # PTRACE_SEIZE
    if has_perf:
        wait_until(lambda: "compute" in main_functions(job), "its native frames")
    else:
        assert "is tracing it" in wait_until(lambda: job.glance().gaps, "a gap")[0].why


def test_needed_stack_that_was_spared_is_a_gap(touchy, monkeypatch):
    monkeypatch.setattr(profiler, "_open_event", refuse)
    job = touchy("starving")
    [gap] = wait_until(lambda: job.glance().gaps, "a gap")
    assert f"(thread {job.pid})" in gap.what


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="reads x86-64 prologues")
def test_frame_pointer_of_a_ticking_thread_is_worked_out(touchy, monkeypatch, pauses):
    monkeypatch.setattr(profiler, "_open_event", refuse)
    job = touchy("ticking")
    wait_until(lambda: {"tick", "_start"} <= set(main_functions(job)), "its whole stack")
    assert not pauses


def test_thread_that_has_blocked_since_it_was_judged_is_not_paused(touchy, pauses):
    job = touchy("ticking")
    stale = registers.Expected("S", sleeps=0)
    assert registers.pause_and_copy_if(job.pid, open_memory(job.pid), stale) is None
    assert not pauses


def test_thread_that_cannot_be_paused_is_released(start):
    job = start(python("plain_stalls", "uninterruptible"))
    wait_until(lambda: job.wait_ready() and thread_states(job.pid) == {"D"}, "the vfork")
    with pytest.raises(TimeoutError):
        registers.pause_and_copy(job.pid, open_memory(job.pid))
    status = f"/proc/{job.pid}/status"
    wait_until(lambda: procfs.fields(status)["TracerPid"] == "0", "its release", 10)
