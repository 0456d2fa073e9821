"""From one pid to all ranks, under each launcher."""

import shutil
import socket
import sys

import psutil
import pytest
from jobs import SCENARIOS, python, torchrun, wait_until

import rankle
from rankle.collect.discovery.placement import Candidate, Placement
from rankle.collect.process.rank_hints import RankHint


def ranks_of(snapshot):
    return {p.rank: p.pid for p in snapshot.processes if p.role.value == "rank"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_any_process_leads_to_the_whole_job(start):
    job = start(torchrun("loader_on_fifo"))
    job.wait_ready(2)
    snapshot, _ = job.settle("blocked-on-file", waiting=(0,))
    expected = {rank: job.pid_of(rank) for rank in (0, 1)}
    workers = [child.pid for child in psutil.Process(expected[1]).children()]
    owners = {p.pid: (p.role.value, p.rank) for p in snapshot.processes}
    assert [owners[pid] for pid in workers] == [("child", 1)] * 2
    a_thread = psutil.Process(expected[0]).threads()[-1].id
    for pid in (job.pid, expected[0], expected[1], workers[0], a_thread):
        assert ranks_of(job.glance(pid)) == expected


def test_ranks_behind_a_shell_wrapper(start, tmp_path):
    wrapper = tmp_path / "wrapper.sh"
    wrapper.write_text(f"{sys.executable} {SCENARIOS}/torchrun/gil_mutex.py\necho done\n")
    job = start([*torchrun("", options=["--no-python"])[:-1], "sh", wrapper])
    job.wait_ready(2)
    snapshot, _ = job.settle("gil-deadlock", job.pid_of(0), waiting=(0,))
    assert ranks_of(snapshot) == {rank: job.pid_of(rank) for rank in (0, 1)}


def test_spawned_rank_that_never_joined_is_numbered(start):
    # A batch script's own variables, which every rank inherits, must not mislead.
    job = start(python("spawned"), environment={"SLURM_PROCID": "0"})
    a_rank = job.wait_ready(3)[0]
    _, report = job.settle("rank-asleep", a_rank, waiting=(0, 2))
    assert report.findings[0].culprit_ranks == (1,)
    assert report.findings[0].places[0].source.endswith("# here")


def test_spawned_twin_is_healthy(start):
    job = start(python("spawned", "healthy"))
    job.wait_ready(3)
    snapshot = rankle.capture(job.pid)
    assert sorted(ranks_of(snapshot)) == [0, 1, 2]
    assert rankle.diagnose(snapshot).verdict == "healthy"


@pytest.mark.skipif(not shutil.which("mpiexec.hydra"), reason="needs MPICH")
def test_ranks_of_mpiexec(start):
    job = start(["mpiexec.hydra", "-hosts", "127.0.0.1", "-n", "3", *python("under_mpiexec")])
    pids = job.wait_ready(3)
    for pid in (job.pid, pids[1]):
        snapshot, report = job.settle("collective-mismatch", pid, waiting=(0, 1))
        assert sorted(ranks_of(snapshot).values()) == pids
        assert report.findings[0].culprit_ranks == (2,)


def test_ranks_started_by_hand_are_joined_and_two_jobs_are_not(start):
    def by_hand(script):
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
        return [start(python(script), environment=common | {"RANK": r}) for r in ("0", "1")]

    first, second = by_hand("gil_mutex"), by_hand("gil_mutex")
    for process in (*first, *second):
        process.wait_ready()
    snapshot, _ = first[0].settle("gil-deadlock", waiting=(0,))
    assert ranks_of(snapshot) == {0: first[0].pid, 1: first[1].pid}
    with pytest.raises(rankle.RankleError, match="different jobs"):
        rankle.capture(first[0].pid, second[0].pid)


def test_launcher_that_waits_for_another_node(start):
    job = start(torchrun("gil_mutex", options=["--nnodes=2"]))

    def waiting():
        report = rankle.diagnose(job.glance())
        return report if "other nodes" in report.summary else None

    report = wait_until(waiting, "the launcher's rendezvous")
    assert report.verdict == "stall"
    assert report.findings[0].culprit_ranks == ()


def test_rank_that_starts_the_others_is_a_rank_too():
    candidates = [
        Candidate(10, 1, RankHint(joined=0, size=3, is_python=True)),
        Candidate(11, 10, RankHint(joined=1, index=1, size=3, is_python=True)),
        Candidate(12, 10, RankHint(index=2, is_python=True)),
        Candidate(13, 11, RankHint(joined=1, index=1, size=3, is_python=True)),
    ]
    placement = Placement({candidate.pid: candidate for candidate in candidates})
    assert placement.ranks == {10: 0, 11: 1, 12: 2}


def test_sole_unnumbered_sibling_is_the_missing_rank():
    candidates = [
        Candidate(10, 1, RankHint(is_python=True)),
        Candidate(11, 10, RankHint(is_python=True), is_helper=True),
        Candidate(12, 10, RankHint(joined=0, size=2, is_python=True)),
        Candidate(13, 10, RankHint(), exited=True),
    ]
    assert Placement({each.pid: each for each in candidates}).ranks == {12: 0, 13: 1}


@pytest.mark.parametrize(
    ("hints", "ranks"),
    [
        ([RankHint(), RankHint()], {12: 0, 13: 1}),
        ([RankHint(joined=2, size=4), RankHint()], {12: 2, 13: 3}),
        ([RankHint(index=1), RankHint()], {12: 1}),
        ([RankHint(), RankHint(index=0), RankHint()], {13: 0}),
    ],
    ids=["none was read", "on a second node", "started out of order", "beside another child"],
)
def test_spawned_ranks_that_showed_no_index_are_numbered_by_age(hints, ranks):
    candidates = [
        Candidate(10, 1, RankHint(spawned=2, is_python=True)),
        Candidate(11, 10, RankHint(is_python=True), is_helper=True),
        *(Candidate(pid, 10, hint) for pid, hint in enumerate(hints, 12)),
    ]
    assert Placement({each.pid: each for each in candidates}).ranks == ranks
