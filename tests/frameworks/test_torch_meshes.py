"""Device meshes, pipelines, and the frameworks that call collectives on the user's behalf."""

import pytest
from builders import at, calls, in_call, job, rank
from faults import text_of
from jobs import Job, torchrun

from rankle import diagnose
from rankle.collect.process.source import Source
from rankle.model.snapshot import Group
from rankle.model.threads import CallKind, Frame, Motion


def library(file, function):
    return (Frame(function, f"/env/lib/python3.11/site-packages/{file}", 1),)


BACKWARD = library("torch/autograd/__init__.py", "backward")
LOG = library("lightning/pytorch/core/module.py", "log")
FIT = library("lightning/pytorch/trainer/trainer.py", "fit") + at(40, "<module>")
SCHEDULE = library("torch/distributed/pipelining/schedules.py", "step")


def first_finding(*ranks):
    return diagnose(job(*ranks)).findings[0]


def reducing_gradients(number, below=FIT):
    thread = in_call("wait", CallKind.PENDING, None, BACKWARD + below)
    return rank(number, thread, history=calls("all_reduce"))


@pytest.mark.parametrize(
    ("description", "name"), [("mesh_tp", "`tp`"), ("experts", "`experts`"), ("", "7")]
)
def test_group_is_named_with_its_members(description, name):
    groups = (Group("0", (0, 1, 2, 3)), Group("7", (2, 3), description))
    finding = first_finding(
        *(
            rank(n, in_call(call, group="7"), history=calls(call, group="7"), groups=groups)
            for n, call in ((2, "all_gather"), (3, "all_reduce"))
        )
    )
    assert finding.headline.endswith(f"in group {name} (ranks 2-3)")


def test_branch_in_a_hook_is_not_taken_for_uneven_steps():
    hook = LOG + at(12, "training_step", guard="if loss > best") + FIT
    logging = rank(0, in_call("barrier", python=hook), history=calls("barrier"))
    finding = first_finding(logging, reducing_gradients(1), reducing_gradients(2))
    assert (finding.code, finding.culprit_ranks) == ("collective-mismatch", (0,))
    assert "under `if loss > best`" in finding.evidence[0]
    assert "rank_zero_only=True" in finding.help


def test_extra_call_that_meets_one_of_its_name_needs_no_padding():
    hook = LOG + at(12, "training_step", guard="if self.global_rank == 0") + FIT
    logging = rank(0, in_call("all_reduce", python=hook), history=calls("all_reduce", shape=(1,)))
    finding = first_finding(logging, reducing_gradients(1), reducing_gradients(2))
    assert (finding.code, finding.culprit_ranks) == ("collective-mismatch", (0,))
    assert "pad" not in finding.help


def test_on_a_tie_the_side_under_a_branch_comes_first():
    saving = at(5, "save", guard="if rank == 1") + at(20)
    finding = first_finding(
        rank(0, in_call("all_reduce"), history=calls("all_reduce")),
        rank(1, in_call("barrier", python=saving), history=calls("barrier")),
    )
    assert finding.culprit_ranks == (0, 1)
    assert (finding.places[0].rank, finding.places[0].line) == (1, 5)


def test_test_of_the_rank_outweighs_a_branch_inside_it():
    source = Source(b"if accelerator.is_main_process:\n    if step > 3:\n        save()\n")
    assert source.annotate(Frame("f", "train.py", 3)).guard == "if accelerator.is_main_process"


def stage(number, peer, microbatches=4):
    thread = in_call("irecv", CallKind.RECEIVE, python=SCHEDULE + at(10, loops=(8,)), peer=peer)
    return rank(number, thread, details={"torch": {"microbatches": microbatches}})


def test_stage_with_another_number_of_microbatches():
    finding = first_finding(stage(0, 1), stage(1, 2), stage(2, 1, microbatches=8))
    assert (finding.code, finding.culprit_ranks) == ("microbatch-mismatch", (2,))


@pytest.mark.parametrize(
    ("line", "code", "culprits"),
    [(12, "uneven-steps", (0,)), (6, "unmatched-send-receive", (0, 1, 2))],
)
def test_stage_outside_the_loop_has_left_it_only_if_it_is_below(line, code, culprits):
    outside = rank(0, in_call("barrier", python=at(line)), history=calls("barrier"))
    finding = first_finding(outside, stage(1, 0), stage(2, 1))
    assert (finding.code, finding.culprit_ranks) == (code, culprits)


@pytest.mark.real
def test_live_mesh_names_its_dimension(tmp_path):
    command = torchrun("dtensor_late_rank", ranks=4)
    with Job(command, tmp_path) as running:
        running.wait_ready(4)
        _, report = running.settle("rank-asleep", waiting=(0, 1, 2))
    finding = report.findings[0]
    assert finding.culprit_ranks == (3,)
    assert "group `tp` (ranks 2-3)" in text_of(finding)
    assert "group `dp` (ranks 1, 3)" in text_of(finding)


@pytest.mark.parametrize(
    ("innermost", "motion", "verdict"),
    [
        (library("lightning/__init__.py", "<module>"), Motion.MOVING, "healthy"),
        (library("lightning/__init__.py", "<module>"), Motion.REPEATING, "stall"),
        (at(3, "build_vocabulary"), Motion.MOVING, "stall"),
    ],
)
def test_rank_that_is_still_importing_libraries_is_not_late(innermost, motion, verdict):
    importing = (Frame("_find_and_load", "<frozen importlib._bootstrap>", 1),)
    late = rank(1, {"python": innermost + importing + at(1), "motion": motion, "cpu": 1.0})
    first = rank(0, in_call("init_process_group", CallKind.RENDEZVOUS, None))
    assert diagnose(job(first, late)).verdict == verdict
