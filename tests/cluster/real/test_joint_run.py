"""`rankle run` on every node of a job."""

import shlex

import pytest
from hosts import torchrun_node
from jobs import watched
from reports import GIL


@pytest.fixture
def shared(tmp_path):
    return tmp_path / "shared"


def test_deadlock_gets_one_report_and_ends_every_node(two_nodes, shared):
    jobs = two_nodes("gil_mutex", wrapper=watched([], "--folder", shared))
    for job in jobs:
        status, report = job.finish()
        assert status == 124, job.output()
        GIL.check(report)
        assert report.summary in job.output()
        assert not job.processes()
    [incident] = shared.iterdir()
    assert "-deadlock-" in incident.name


def test_under_srun(hosts, start_on, shared):
    slurm = hosts.start_slurm()
    launch = shlex.join(torchrun_node("NUMBER", "gil_mutex")).replace("NUMBER", "$SLURM_NODEID")
    job = start_on(
        "login", ["srun", "-N2", *watched(["sh", "-c", launch], "--folder", shared)], slurm
    )
    status, report = job.finish()
    assert status == 124, job.output()
    GIL.check(report)
    assert report.findings[0].culprit_hosts == ("node2",)
    assert (len(list(shared.iterdir())), job.output().count("culprit:")) == (1, 1)


def test_failure_on_one_node_is_not_blamed_on_its_victims(two_nodes, shared):
    jobs = two_nodes("failing_rank", "raise", wrapper=watched([], "--folder", shared))
    for job in jobs:
        status, report = job.finish()
        finding = report.findings[0]
        assert (status, finding.code, finding.culprit_ranks) == (1, "uncaught-exception", (1,))
    assert len(list(shared.iterdir())) == 1


def test_healthy_job_leaves_nothing(two_nodes, shared, monkeypatch):
    monkeypatch.setenv("SCENARIO_STEPS", "50")
    for job in two_nodes("gil_mutex", "healthy", wrapper=watched([], "--folder", shared)):
        status, report = job.finish()
        assert (status, report.verdict) == (0, "healthy")
    assert not shared.exists()


def test_node_that_sees_only_waiters_blames_nobody(start_on, shared):
    options = ("--folder", shared, "--timeout", 15)
    start_on("node2", torchrun_node(1, "gil_mutex"))
    waiter = start_on("node1", watched(torchrun_node(0, "gil_mutex"), *options))
    _, report = waiter.finish()
    assert not any(0 in finding.culprit_ranks for finding in report.findings)
    assert any("--folder" in gap.help for gap in report.gaps)
