"""Horovod's waits, on hand-built snapshots. The corpus runs the real thing."""

from builders import asleep, at, job, rank, running
from faults import text_of

import rankle
from rankle.frameworks import horovod
from rankle.frameworks.horovod import ProcessSet
from rankle.model.threads import Call, CallKind, Frame, Gil, Motion, Party, Wait, WaitKind

LIBRARY = "/env/site-packages/horovod/torch/mpi_lib_v2.cpython-39-x86_64-linux-gnu.so"
SYNCHRONIZE = Frame("synchronize", "/env/site-packages/horovod/torch/mpi_ops.py", 944)


def waiting_for(name, process_set=0, line=10):
    call = Call(CallKind.COLLECTIVE, name, horovod.set_name(process_set), polls=True)
    python = (SYNCHRONIZE, *at(line))
    return {"python": python, "motion": Motion.REPEATING, "gil": Gil.HOLDS, "call": call}


def loop(tid, *functions, **more):
    """As in a stripped library, where the loop's own function has no name."""
    native = tuple(Frame(function, library=LIBRARY) for function in (*functions, "??"))
    return {"tid": tid, "native": native, "motion": Motion.REPEATING} | more


def member(number, main, *submitted, background=None, sets=()):
    sets = (ProcessSet(horovod.set_name(0), (), submitted), *sets)
    return rank(number, main, background or loop(200 + number), history=None).with_details(
        "horovod", horovod.Details(sets)
    )


def first_finding(*processes, **more):
    report = rankle.diagnose(job(*processes, **more))
    return report.verdict, report.findings[0]


def test_loop_that_needs_the_gil_deadlocks_its_rank_and_holds_up_the_others():
    for_gil = Wait(WaitKind.GIL, "the GIL", (Party(101, 101),), observed=True)
    freeing = loop(201, "horovod::common::TensorTableEntry::~TensorTableEntry", wait=for_gil)
    exchanging = loop(200, "gloo::transport::tcp::UnboundBuffer::waitRecv", motion=Motion.STILL)
    verdict, finding = first_finding(
        member(0, waiting_for("allreduce.a"), "allreduce.a", background=exchanging),
        member(1, waiting_for("allreduce.b"), "allreduce.b", background=freeing),
    )
    assert (verdict, finding.code, finding.certainty) == ("deadlock", "gil-deadlock", "proven")
    assert (finding.culprit_ranks, finding.waiting_ranks) == ((1,), (0,))
    assert "to free a tensor" in finding.headline


def test_tensor_of_one_rank_alone_blames_that_rank():
    others = [member(r, waiting_for("allreduce.grad"), "allreduce.grad") for r in (0, 1)]
    lone = member(2, waiting_for("allreduce.metric", line=12), "allreduce.metric")
    verdict, finding = first_finding(*others, lone)
    assert (verdict, finding.code) == ("deadlock", "collective-mismatch")
    assert (finding.culprit_ranks, finding.waiting_ranks) == ((2,), (0, 1))


def test_waiting_for_the_same_tensors_in_another_order_is_no_deadlock():
    both = ("allreduce.a", "allreduce.b")
    verdict, finding = first_finding(
        member(0, waiting_for("allreduce.a"), *both), member(1, waiting_for("allreduce.b"), *both)
    )
    assert (verdict, finding.culprit_ranks) == ("inconclusive", ())


def test_rank_that_has_joined_is_not_awaited():
    verdict, finding = first_finding(
        member(0, waiting_for(horovod.JOIN), horovod.JOIN),
        member(1, waiting_for("allreduce.grad"), "allreduce.grad"),
        member(2, asleep()),
    )
    assert (verdict, finding.culprit_ranks, finding.waiting_ranks) == ("stall", (2,), (0, 1))


def test_rank_outside_a_process_set_is_not_awaited_in_it():
    name = horovod.set_name(1)
    _, finding = first_finding(
        member(0, waiting_for("allreduce.x", 1), sets=[ProcessSet(name, (0, 1), ("allreduce.x",))]),
        member(1, asleep(), sets=[ProcessSet(name, (0, 1))]),
        member(2, running(), sets=[ProcessSet(name, (0, 1))]),
    )
    assert (finding.culprit_ranks, finding.waiting_ranks) == ((1,), (0,))
    assert "process set 1" in text_of(finding)


def test_rank_on_another_host_is_not_blamed():
    verdict, finding = first_finding(member(0, waiting_for("allreduce.a"), "allreduce.a"), size=2)
    assert (verdict, finding.code, finding.culprit_ranks) == (
        "inconclusive",
        "waits-for-unseen",
        (),
    )
