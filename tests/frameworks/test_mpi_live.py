"""mpi4py on the system's MPICH. The corpus has the other faults and implementations."""

import sys
from pathlib import Path

import pytest
from jobs import SCENARIOS, wait_until

import rankle

PROGRAMS = Path(__file__).parents[2] / "corpus" / "programs"


@pytest.fixture
def mpiexec(start, mpich):
    def launch(program, *arguments):
        command = ["mpiexec.hydra", "-hosts", "127.0.0.1", "-n", "3", sys.executable]
        command += [PROGRAMS / f"mpi_{program}.py", *arguments]
        job = start(command, environment=mpich | {"PYTHONPATH": str(SCENARIOS)})
        job.wait_ready(3)
        return job

    return launch


@pytest.mark.parametrize(
    ("program", "culprits", "bystander"), [("receive_cycle", (1, 2), 0), ("wait_cycle", (0, 1), 2)]
)
def test_cycle_spares_the_bystander(mpiexec, program, culprits, bystander):
    _, report = mpiexec(program).settle("send-receive-cycle", waiting=(bystander,), patient=False)
    assert report.findings[0].culprit_ranks == culprits
    assert report.findings[0].places[0].source.endswith("# here")


def test_ping_pong_without_variables_is_healthy(mpiexec):
    job = mpiexec("busy", "ping_pong")

    def is_healthy():
        verdict = rankle.diagnose(job.glance()).verdict
        assert verdict != "deadlock"
        return verdict == "healthy"

    wait_until(is_healthy, "progress to be seen", 30)
