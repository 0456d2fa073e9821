"""`rankle fuzz` on real ranks."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jobs import PATIENCE, RANKLE, run_rankle, wait_until

pytestmark = pytest.mark.real

SECONDS = {"torch": 25, "mpi": 12}


def fuzzed(job):
    status = job.process.wait(2 * PATIENCE)
    assert not job.processes()
    assert status != 2, job.output()
    return status, json.loads((job.folder / "report.json").read_text())


def start_faulty(start, mpich, fault):
    script = Path(__file__).parents[1] / "support" / "faulty_adapters.py"
    return start([sys.executable, script, fault], environment=mpich)


def assert_explains_the_same(finding, job):
    for saved in (job.folder / "fuzz.rankle", finding["folder"]):
        report = json.loads(run_rankle("explain", "--json", "-", saved).stdout)
        [explained] = report["findings"]
        assert report["verdict"] == "failure"
        assert explained.items() <= finding.items()


def test_wrong_reduction_is_shrunk_to_a_script_that_fails(start, mpich):
    job = start_faulty(start, mpich, "wrong-reduction")
    status, report = fuzzed(job)
    [finding] = report["findings"]
    assert (status, report["verdict"], finding["code"]) == (1, "failure", "wrong-result")
    assert finding["operations"] == ["Allreduce, 5 elements"]
    assert finding["reproducer_rate"]["failures"] == finding["reproducer_rate"]["runs"] > 0
    assert_explains_the_same(finding, job)
    assert "import rankle" not in Path(finding["reproducer"]).read_text()
    alone = start(shlex.split(finding["launch"]), environment=mpich)
    assert alone.process.wait(PATIENCE) != 0
    assert "AssertionError" in alone.output()


def test_exception_of_a_valid_call_is_the_backends_error(start, mpich):
    job = start_faulty(start, mpich, "exception")
    status, report = fuzzed(job)
    [finding] = report["findings"]
    assert (status, finding["code"]) == (1, "backend-error")
    assert finding["operations"] == ["Allreduce, 5 elements"]
    assert_explains_the_same(finding, job)


def test_dropped_message_is_a_hang_with_a_diagnosis(start, mpich):
    status, report = fuzzed(start_faulty(start, mpich, "dropped-message"))
    [finding] = report["findings"]
    assert (status, report["verdict"]) == (1, "deadlock")
    assert finding["operations"] == ["Send, 5 elements"]
    assert "Recv" in " ".join([finding["headline"], *finding["evidence"]])


@pytest.mark.parametrize(("backend", "ranks"), [("torch", 2), ("mpi", 3)])
def test_sound_backend_is_healthy(start, mpich, backend, ranks):
    options = ("--backend", backend, "--ranks", ranks, "--seed", 1, "--json", "report.json")
    job = start([*RANKLE, "fuzz", *options, "--seconds", SECONDS[backend]], environment=mpich)
    status, report = fuzzed(job)
    assert not report["findings"]
    assert (status, report["verdict"]) == (0, "healthy") or not report["programs"]
    assert not job.incidents()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_the_command(start, mpich, number):
    def has_ranks():
        try:
            return sum("mpi4py" in each.cmdline() for each in job.processes()) > 2
        except psutil.Error:
            return False

    job = start([*RANKLE, "fuzz", "--backend", "mpi", "--seconds", 600], environment=mpich)
    wait_until(has_ranks, "the ranks")
    job.process.send_signal(number)
    wait_until(lambda: not job.processes(), "every process to be gone")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--backend", "carrier-pigeon"], "takes one of horovod, mpi, torch"),
        (["--backend", "horovod"], "pip install 'horovod[pytorch]'"),
        (["--backend", "torch", "--python", "/no/python"], "no interpreter at /no/python"),
        (["--backend", "torch:nccl"], "nccl"),
        (["--backend", "mpi", "--ranks", "1"], "--ranks must be"),
        (["--backend", "mpi", "--seconds", "0"], "--seconds must be"),
        (["--backend", "mpi", "--html", "nowhere/page.html"], "no folder nowhere"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_rankle("fuzz", *arguments, cwd=tmp_path)
    [line] = result.stderr.splitlines()
    assert (result.returncode, complaint in line.lower()) == (2, True), line
    assert not list(tmp_path.iterdir())


def test_ranks_need_no_rankle():
    from rankle.fuzz import worker

    program = f"import runpy; runpy.run_path({worker.__file__!r})"
    subprocess.run([sys.executable, "-I", "-S", "-c", program], check=True)
