"""What cannot be read is a gap or a one-line error, and the rest is still diagnosed."""

import ctypes
import gzip
import os
import signal
import threading

import pytest
from jobs import python, run_rankle, torchrun, wait_until

import rankle
from rankle.collect import observe
from rankle.collect.cpython import interpreter
from rankle.collect.discovery import job as job_module
from rankle.collect.process.sampling import Watch
from rankle.frameworks.torch.probe import layout

pytestmark = pytest.mark.real


def assert_one_line(result, *phrases):
    assert result.returncode == 2
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    for phrase in phrases:
        assert phrase in line


@pytest.mark.parametrize("pid", ["4194999", "0", "99999999999999999999"])
def test_no_such_pid(pid):
    assert_one_line(run_rankle("attach", pid), f"no process {pid}")


def test_pid_that_is_no_number():
    result = run_rankle("attach", "torchrun")
    assert result.returncode == 2
    assert "Traceback" not in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to start a process as another user")
def test_no_permission_says_how_to_get_it(start):
    job = start(["sleep", "3600"], user=65534)

    def drop_tracing():
        for capability in (1, 2, 19, 21, 38):  # Each of these opens another user's /proc.
            ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)  # PR_CAPBSET_DROP

    result = run_rankle("attach", job.pid, preexec_fn=drop_tracing)
    assert_one_line(result, "no permission", "--cap-add SYS_PTRACE")


def test_process_that_is_not_python(start):
    job = start(["sh", "-c", "sleep 3600; true"])
    _, report = job.settle("rank-asleep", patient=False)
    assert "`sleep`" in report.summary


def test_rank_that_is_already_traced(start):
    job = start(python("plain_stalls", "compute_with_gil"))
    job.wait_ready()
    job.settle("gil-held", patient=False)
    assert ctypes.CDLL(None).ptrace(0x4206, job.pid, None, None) == 0  # PTRACE_SEIZE
    report = rankle.diagnose(job.glance())
    assert report.verdict == "stall"
    assert report.findings[0].places[0].function == "compute_with_gil"
    # Where the kernel samples a running thread, no tracing is needed and nothing is missed.
    assert report.stacks[0].native or "is tracing it" in report.gaps[0].why


@pytest.fixture
def bystander_job(start):
    """Ranks 0 and 1 are deadlocked; rank 2 waits for them."""
    job = start(torchrun("receive_cycle", ranks=3))
    job.wait_ready(3)
    job.settle("send-receive-cycle", waiting=(2,))
    os.kill(job.pid, signal.SIGSTOP)  # Or torchrun would end the rest when one rank dies.
    return job


def test_trouble_with_one_rank_spares_the_diagnosis_of_the_others(bystander_job, monkeypatch):
    victim, sample = bystander_job.pid_of(2), Watch.sample

    def diagnose_when(trouble):
        def troubled(watch, seconds):
            if watch.pid == victim:
                trouble()
            sample(watch, seconds)

        monkeypatch.setattr(Watch, "sample", troubled)
        report = rankle.diagnose(bystander_job.glance())
        assert report.findings[0].code == "send-receive-cycle"
        assert report.findings[0].culprit_ranks == (0, 1)
        assert report.gaps[0].what == "rank 2"
        return report.gaps[0].why

    def deny():
        raise PermissionError

    def die():
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: job_module.procfs.stat(victim).exited, "the rank to die")

    never = threading.Event()
    assert "did not finish" in diagnose_when(never.wait)
    never.set()
    assert diagnose_when(deny) == "permission denied"
    assert "exited during the capture" in diagnose_when(die)


def test_unknown_layouts_are_gaps_and_stacks_still_serve(start, monkeypatch):
    job = start(torchrun("different_operations", ranks=3))
    job.wait_ready(3)
    job.settle("collective-mismatch", waiting=(0, 1))
    with monkeypatch.context() as patch:
        patch.setattr(layout, "ENTRY_LAYOUTS", ())
        report = rankle.diagnose(job.glance())
        assert report.findings[0].culprit_ranks == (2,)
        assert "unknown layout" in report.gaps[0].why
    monkeypatch.setattr(interpreter, "LAYOUTS", {})
    report = rankle.diagnose(observe.observe([job.pid], 0.4))
    assert report.findings[0].culprit_ranks == (2,)
    assert report.findings[0].places[0].source.endswith("# here")
    assert any("layout of Python" in gap.why for gap in report.gaps)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (
            gzip.compress(b'{"format": 1, "processes": [{"pid": "x"}]}'),
            "not a whole Rankle snapshot",
        ),
        (gzip.compress(b'{"format": 1, "processes": []}')[:-9], "not a whole Rankle snapshot"),
        (gzip.compress(b'{"format": 99}'), "update Rankle"),
    ],
    ids=["wrong-type", "cut-short", "newer"],
)
def test_damaged_snapshot(tmp_path, content, phrase):
    (tmp_path / "hang").write_bytes(content)
    assert_one_line(run_rankle("explain", tmp_path / "hang"), "hang", phrase)


def test_missing_snapshot(tmp_path):
    assert_one_line(run_rankle("explain", tmp_path / "none"), "none", "No such file")
