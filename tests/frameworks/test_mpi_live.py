"""mpi4py on the system's MPICH. The corpus has the other faults and implementations."""

import pytest
from case import named
from jobs import wait_until
from scenarios.mpi.cases import CASES

import rankle


def on_mpich(name):
    return named(f"mpich-system/attach/{name}", CASES)


@pytest.fixture
def mpiexec(start, mpich):
    def launch(case):
        job = start(case.arguments(), environment=mpich)
        job.wait_ready(case.attach_when_ready)
        return job

    return launch


@pytest.mark.parametrize("name", ["receive_cycle", "wait_cycle"])
def test_cycle_spares_the_bystander(mpiexec, name):
    case = on_mpich(name)
    _, report = mpiexec(case).settle(case.code, waiting=case.waiting, patient=False)
    case.check(report)


def test_ping_pong_without_variables_is_healthy(mpiexec):
    job = mpiexec(on_mpich("ping_pong"))

    def is_healthy():
        verdict = rankle.diagnose(job.glance()).verdict
        assert verdict != "deadlock"
        return verdict == "healthy"

    wait_until(is_healthy, "progress to be seen", 30)
