"""What keeps a wait from being permanent, and what does not."""

import sys

import pytest
from builders import at, calls, in_call, job, rank, receiving, running
from case import name_of, named
from faults import text_of
from interpreters import OTHER_PYTHONS
from jobs import SCENARIOS, wait_until
from msgspec.structs import replace
from scenarios.healthy import cases as healthy
from scenarios.plain import cases as plain

import rankle
from rankle.model.snapshot import Process, Role, Seen, State
from rankle.model.threads import CallKind, Frame, Motion, Wait, WaitKind

WITH_A_WAY_OUT = [case for case in healthy.CASES if case.way_out]


def first_look_with(job, is_it):
    """No look on the way may call anything permanent, unless that is what is waited for."""

    def look():
        findings = rankle.diagnose(job.glance()).findings
        found = next(filter(is_it, findings), None)
        assert found or not any(finding.permanent for finding in findings), findings
        return found

    job.wait_ready()
    return wait_until(look, "the finding", 45)


def check_way_out(start, case, interpreter):
    job = start(case.arguments(python=interpreter), environment={"SCENARIO_SECONDS": "3600"})
    escape, words = case.way_out
    finding = first_look_with(job, lambda each: escape in each.escapes and words in text_of(each))
    assert not finding.permanent


@pytest.mark.parametrize("case", WITH_A_WAY_OUT, ids=name_of)
def test_way_out_is_found_and_named(start, case):
    check_way_out(start, case, sys.executable)


@pytest.mark.parametrize("interpreter", OTHER_PYTHONS)
def test_ways_out_in_another_python(start, interpreter):
    for case in WITH_A_WAY_OUT:
        if case.on_every_python:
            check_way_out(start, case, interpreter)
    closed = named("surroundings_main_gets", plain.PERMANENT)
    job = start(closed.arguments(python=interpreter))
    assert first_look_with(job, lambda each: each.permanent).code == closed.code


@pytest.mark.parametrize("case", plain.PERMANENT, ids=name_of)
def test_heartbeat_and_a_handler_that_sets_flags_open_no_cycle(start, case):
    finding = first_look_with(start(case.arguments()), lambda each: each.permanent)
    assert (finding.code, finding.escapes) == (case.code, ())


def test_rank_that_was_not_found_has_not_exited(start):
    """As under Ray Train: a worker has torchrun's variables, and no torchrun above it."""
    program = "import stage; stage.ready(); stage.join_job()"
    variables = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "PYTHONPATH": str(SCENARIOS)}
    job = start([sys.executable, "-c", program], environment=variables)
    finding = first_look_with(job, lambda each: each.waiting_ranks == (0,))
    assert (finding.code, finding.escapes) == ("rank-never-launched", ("stranger",))


def outlook(snapshot):
    report = rankle.diagnose(snapshot)
    return report.verdict, report.findings[0].permanent, report.findings[0].escapes


def recorded(number, operation, timeout, thread=None, group="0"):
    backend = "nccl" if thread is SYNCHRONISING else "gloo"
    history = calls(operation, group=group)
    history = tuple(replace(call, timeout=timeout, backend=backend) for call in history)
    return rank(number, thread or in_call(operation, group=group), history=history)


def asleep_in(thread, timeout):
    return thread | {"wait": Wait(WaitKind.NATIVE, timeout=timeout, signals=())}


@pytest.mark.parametrize(
    ("timeout", "is_permanent", "escape"),
    [(1800, True, "fatal-timer"), (600, True, "fatal-timer"), (599, False, "timer")],
)
def test_only_a_long_time_out_of_the_library_does_not_count(timeout, is_permanent, escape):
    snapshot = job(recorded(0, "barrier", 1800), recorded(1, "gather", timeout))
    assert outlook(snapshot) == ("deadlock", is_permanent, (escape,))


def test_time_out_that_was_not_read_is_a_way_out():
    snapshot = job(recorded(0, "barrier", None), recorded(1, "gather", None))
    assert outlook(snapshot) == ("deadlock", False, ("unwatched",))


@pytest.mark.parametrize(
    ("other", "is_permanent"),
    [
        (running() | {"is_bounded": True}, True),
        (running(), False),
        (running() | {"is_bounded": True, "may_interrupt": True}, False),
        ({"motion": Motion.STILL, "wait": Wait(WaitKind.SOCKET, outside="a client")}, False),
    ],
    ids=["heartbeat", "unknown code", "watchdog", "native server"],
)
def test_thread_beside_a_cycle_of_receives(other, is_permanent):
    first, second = (asleep_in(receiving(peer), 1795) for peer in (1, 0))
    snapshot = job(rank(0, first), rank(1, second, other | {"tid": 7}))
    assert outlook(snapshot)[:2] == ("deadlock", is_permanent)


SYNCHRONISING = {
    "python": at(10),
    "native": (Frame("??", library="/usr/lib/libcuda.so.1"), Frame("cudaDeviceSynchronize")),
    "motion": Motion.REPEATING,
}


def test_device_may_still_be_working():
    snapshot = job(*(rank(number, SYNCHRONISING, history=None) for number in range(2)))
    assert outlook(snapshot) == ("stall", False, ("in-flight", "unwatched"))


def test_recorded_mismatch_is_permanent_behind_a_device():
    ranks = (recorded(n, name, 600, SYNCHRONISING) for n, name in enumerate(["barrier", "gather"]))
    assert outlook(job(*ranks)) == ("deadlock", True, ("fatal-timer",))


def test_rank_that_is_yet_to_be_launched_gets_a_minute():
    joining = rank(0, in_call("init_process_group", CallKind.RENDEZVOUS, timeout=1800))
    early, late = (job(joining, size=2, single_host=True, quiet_for=each) for each in (59, 60))
    assert outlook(early) == ("deadlock", False, ("stranger",))
    assert outlook(late) == ("deadlock", True, ("fatal-timer",))


def test_unreadable_child_of_the_launcher_may_be_the_missing_rank():
    launcher = Process(1, Role.LAUNCHER, command="torchrun train.py")
    hidden = Process(2, Role.LAUNCHER, parent=1, state=State.UNREADABLE)
    ranks = recorded(0, "barrier", 1800), launcher
    assert outlook(job(*ranks, size=2, launched=(0, 1)))[:2] == ("deadlock", True)
    assert outlook(job(*ranks, hidden, size=2, launched=(0, 1)))[:2] == ("inconclusive", False)


def test_nothing_in_a_dump_is_permanent():
    ranks = recorded(0, "barrier", 1800), recorded(1, "gather", 1800)
    snapshot = job(*(replace(each, seen=Seen.MOMENT) for each in ranks))
    assert outlook(snapshot) == ("deadlock", False, ("unwatched",))
