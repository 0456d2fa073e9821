"""What MPI calls mean, on hand-built snapshots."""

import pytest
from builders import asleep, at, job, rank, running

import rankle
from rankle.frameworks import mpi
from rankle.model.threads import Call, Frame, Motion, Thread


def spinning(operation, group=mpi.WORLD, traffic=False, **more):
    call = Call(mpi.kind_of(operation), operation, group, polls=True, library="mpi", **more)
    return {"python": at(10), "motion": Motion.REPEATING, "call": call, "traffic": traffic}


def receiving(peer, **more):
    return spinning("MPI_Recv", peer=peer, any_source=peer is None, **more)


def sending(peer, **more):
    return spinning("MPI_Send", peer=peer, **more)


def swapping(source, dest):
    return spinning("MPI_Sendrecv", peer=source, sends_to=dest, send_tag=0)


BARRIER = spinning("MPI_Barrier")
FINALIZE = spinning("MPI_Finalize", None)
WAIT = spinning("MPI_Waitall", None)
GATHER = spinning("MPI_Gather", peer=0)


def on_pair(operation, members, number=1):
    return spinning(operation, "`pair`", context=number, members=members)


def report_of(*mains):
    return rankle.diagnose(job(*(rank(n, main, history=None) for n, main in enumerate(mains))))


@pytest.mark.parametrize(
    ("mains", "code", "culprits"),
    [
        ([receiving(1), receiving(0), BARRIER], "send-receive-cycle", (0, 1)),
        ([receiving(1), receiving(0), FINALIZE], "send-receive-cycle", (0, 1)),
        ([receiving(None), receiving(None), BARRIER], "send-receive-cycle", (0, 1)),
        ([sending(1, tag=1), receiving(0, tag=2), receiving(0)], "tag-mismatch", (0, 1)),
        ([receiving(1), BARRIER, BARRIER], "unmatched-send-receive", (0, 1)),
        ([receiving(None), FINALIZE, FINALIZE], "unmatched-send-receive", (0,)),
        ([receiving(1), FINALIZE, asleep()], "finalized-early", (1,)),
        ([BARRIER, FINALIZE], "finalized-early", (1,)),
        ([BARRIER, FINALIZE, FINALIZE], "collective-mismatch", (0,)),
        ([GATHER, spinning("MPI_Gather", peer=1), GATHER], "root-mismatch", (1,)),
        ([on_pair("MPI_Barrier", (0, 1), n) for n in (1, 2)], "group-order", (0, 1)),
        ([WAIT, WAIT], "send-receive-cycle", (0, 1)),
        ([WAIT, WAIT, BARRIER], "send-receive-cycle", ()),
        ([spinning("MPI_Bcast", None), BARRIER, BARRIER], "collective-mismatch", (0,)),
        (
            [spinning(name, None) for name in ("scan", "gather", "gather")],
            "collective-mismatch",
            (),
        ),
    ],
)
def test_deadlocks(mains, code, culprits):
    report = report_of(*mains)
    first = report.findings[0]
    assert (report.verdict, first.code, first.culprit_ranks) == ("deadlock", code, culprits)


@pytest.mark.parametrize(
    "mains",
    [
        [BARRIER, asleep(), BARRIER],
        [GATHER, asleep(), FINALIZE],
        [GATHER, asleep(), receiving(0)],
        [receiving(None), asleep(), receiving(0)],
        [WAIT, asleep(), BARRIER],
        [FINALIZE, asleep(), FINALIZE],
        [swapping(source=2, dest=1), asleep(), BARRIER],
        [spinning("MPI_Bcast", peer=1), asleep(), running()],
    ],
)
def test_a_late_rank_is_a_stall(mains):
    report = report_of(*mains)
    assert (report.verdict, report.findings[0].culprit_ranks) == ("stall", (1,))
    assert not any(finding.permanent for finding in report.findings)


@pytest.mark.parametrize(
    "mains",
    [
        [sending(1, tag=4), receiving(0), BARRIER],
        [sending(1, tag=4), receiving(None, tag=4)],
        [swapping(2, 1), swapping(0, 2), swapping(1, 0)],
        [BARRIER, BARRIER],
        [FINALIZE, FINALIZE],
        [on_pair("MPI_Barrier", (0, 1))] * 2 + [on_pair("MPI_Allreduce", (2, 3))] * 2,
    ],
)
def test_calls_that_match_are_no_deadlock(mains):
    assert report_of(*mains).verdict == "inconclusive"


def test_ping_pong_is_healthy_though_both_ranks_are_always_receiving():
    report = report_of(receiving(1, traffic=True), receiving(0, traffic=True), BARRIER)
    assert report.verdict == "healthy"


def test_traffic_of_other_ranks_keeps_a_cycle_from_being_proven():
    talking = running() | {"traffic": True}
    pair = receiving(1, traffic=True), receiving(0, traffic=True)
    report = report_of(*pair, talking, talking, receiving(0))
    first = report.findings[0]
    assert (report.verdict, first.culprit_ranks, first.permanent) == ("stall", (0, 1), False)


def test_last_rank_at_work_is_healthy():
    assert report_of(running() | {"motion": Motion.MOVING}, FINALIZE).verdict == "healthy"


@pytest.mark.parametrize(
    ("functions", "operation"),
    [
        (["internal_Waitall", "__pyx_pw_6mpi4py_3MPI_7Request_27Waitall"], "MPI_Waitall"),
        (["PMPI_Recv_c", "__pyx_pw_6mpi4py_3MPI_4Comm_283allreduce"], "allreduce"),
        (["PMPI_Comm_split", "__pyx_pw_6mpi4py_3MPI_4Comm_31Split"], "MPI_Comm_split"),
        (["usleep", "ompi_mpi_finalize", "Py_FinalizeEx"], "MPI_Finalize"),
        (["_PyEval_EvalFrameDefault", "PMPI_Allreduce"], None),
        (["PMPI_Iprobe"], None),
    ],
)
def test_calls_on_native_stacks(functions, operation):
    call = mpi.call_of(Thread(1, native=tuple(map(Frame, functions))))
    assert (call and call.operation) == operation
