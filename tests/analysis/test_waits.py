"""The reasoning, on hand-built snapshots."""

import gzip
import io

import pytest
from builders import asleep, at, calls, in_call, job, rank, receiving, running
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rankle import diagnose
from rankle.model.snapshot import Collective, Group, History, Process, Role, State
from rankle.model.threads import CallKind, Raised, Thread
from rankle.render.terminal import write_report
from rankle.storage.snapshots import decode_snapshot, encode_snapshot


def waiting(number, operation="all_reduce", **more):
    return rank(number, in_call(operation), history=calls("barrier", operation, **more))


def absent(number, thread=None, **more):
    return rank(number, thread or running(), history=calls("barrier", unfinished=0), **more)


def outcome(snapshot):
    report = diagnose(snapshot)
    first = report.findings[0] if report.findings else None
    return report.verdict, first and first.code, first and first.culprit_ranks


def test_tie_names_both_sides():
    assert outcome(job(waiting(0), waiting(1, "broadcast"))) == (
        "deadlock",
        "collective-mismatch",
        (0, 1),
    )


def test_exception_breaks_a_tie():
    raised = Raised("OSError", "disk", at(5, "load"))
    other = rank(1, in_call("barrier") | {"raised": raised}, history=calls("barrier", "barrier"))
    assert outcome(job(waiting(0), other)) == ("deadlock", "swallowed-exception", (1,))


def test_exception_that_every_rank_handles_is_no_cause():
    raised = {"raised": Raised("ImportError", "apex")}
    ranks = [
        rank(n, in_call(name) | raised, history=calls(name))
        for n, name in enumerate(["barrier", "barrier", "gather"])
    ]
    assert outcome(job(*ranks)) == ("deadlock", "collective-mismatch", (2,))


@pytest.mark.parametrize(
    ("odd", "code"), [({"shape": (9,)}, "size-mismatch"), ({"dtype": "int32"}, "dtype-mismatch")]
)
def test_payloads_that_differ(odd, code):
    assert outcome(job(waiting(0), waiting(1, **odd), waiting(2))) == ("deadlock", code, (1,))


def test_all_to_all_may_be_uneven():
    ranks = waiting(0, "all_to_all"), waiting(1, "all_to_all", shape=(3,))
    assert outcome(job(*ranks)) == ("inconclusive", "call-under-way", ())


def test_rank_on_another_host_is_not_blamed():
    report = diagnose(job(waiting(0), waiting(1), size=4))
    assert (report.verdict, report.findings[0].culprit_ranks) == ("inconclusive", ())
    assert report.gaps[0].what == "ranks 2-3"


def test_unreadable_rank_is_not_blamed():
    unreadable = Process(101, rank=1, state=State.UNREADABLE)
    assert outcome(job(waiting(0), unreadable)) == ("inconclusive", "waits-for-unseen", ())


def test_killed_rank_is_a_failure():
    killed = Process(101, rank=1, state=State.EXITED, exit_status=-9)
    assert outcome(job(waiting(0), killed)) == ("failure", "rank-exited", (1,))
    assert "SIGKILL" in diagnose(job(waiting(0), killed)).summary


def test_stopped_rank_is_awaited_even_after_it_has_joined():
    stopped = replace(waiting(1), state=State.STOPPED)
    assert outcome(job(waiting(0), stopped)) == ("stall", "rank-stopped", (1,))


def test_receive_from_any_source_is_stuck_only_if_all_sources_are():
    ends = rank(0, receiving(None)), rank(1, receiving(0))
    assert outcome(job(*ends, rank(2, asleep()))) == ("stall", "rank-asleep", (2,))
    assert outcome(job(*ends, rank(2, receiving(1))))[0] == "deadlock"


def test_receives_are_no_cycle_while_data_flows():
    ranks = rank(0, receiving(1), unsent_bytes=4096), rank(1, receiving(0))
    assert outcome(job(*ranks))[0] == "healthy"


def test_background_thread_may_answer_a_peer():
    sender = running() | {"tid": 7, "may_communicate": True}
    assert outcome(job(rank(0, receiving(1)), rank(1, receiving(0), sender)))[0] == "stall"
    heartbeat = running() | {"tid": 7}
    assert outcome(job(rank(0, receiving(1)), rank(1, receiving(0), heartbeat)))[0] == "deadlock"


def test_same_name_for_groups_with_other_members_pairs_nothing():
    def member(number, members, operation):
        history = calls(operation, group="1")
        return rank(
            number, in_call(operation, group="1"), history=history, groups=(Group("1", members),)
        )

    snapshot = job(member(0, (0, 1), "barrier"), absent(1), member(2, (2, 3), "gather"), absent(3))
    assert outcome(snapshot) == ("stall", "rank-busy", (1, 3))


@pytest.mark.parametrize(
    ("pauses", "quiet", "verdict"),
    [((60, 58), 40, "healthy"), ((60, 58), 200, "stall"), ((600, 0.1), 40, "stall")],
)
def test_usual_pace_excuses_a_slow_rank(pauses, quiet, verdict):
    history = History(calls("barrier", unfinished=0), pauses=pauses, quiet_for=quiet)
    assert outcome(job(waiting(0), rank(1, asleep(), history=history)))[0] == verdict


def test_pace_excuses_no_deadlock():
    history = History((Collective("0", 1, "barrier"),), pauses=(60, 60), quiet_for=1)
    ranks = [rank(n, receiving(1 - n), history=history) for n in (0, 1)]
    assert outcome(job(*ranks))[0] == "deadlock"


def test_missing_rank_of_a_job_that_spans_hosts_may_be_elsewhere():
    joining = rank(0, in_call("init_process_group", CallKind.RENDEZVOUS))
    assert outcome(job(joining, size=2))[0] == "inconclusive"
    assert outcome(job(joining, size=2, single_host=True)) == (
        "deadlock",
        "rank-never-launched",
        (1,),
    )


def test_settings_that_differ_are_noted():
    ranks = [
        replace(waiting(n), versions={"torch": v}) for n, v in enumerate(["2.8", "2.8", "2.9"])
    ]
    assert "2.8 on ranks 0-1 and 2.9 on rank 2" in diagnose(job(*ranks)).notes[0]


def text_of(snapshot):
    stream = io.StringIO()
    write_report(diagnose(snapshot), stream)
    return stream.getvalue()


def test_identical_ranks_are_merged():
    text = text_of(job(*(absent(n) if n == 1 else waiting(n) for n in range(2000))))
    assert "ranks 0, 2-1999 wait in `all_reduce`" in text
    assert len(text.splitlines()) <= 24


def test_text_from_a_job_cannot_steer_the_terminal():
    thread = asleep() | {"python": at(3, "f\x1b[2J\nhealthy: [red]x")}
    text = text_of(job(waiting(0), absent(1, thread)))
    assert "\x1b" not in text
    assert "f\\x1b[2J\\nhealthy: [red]x" in text


@given(
    st.integers(3, 40).flatmap(
        lambda n: st.tuples(st.permutations(range(n)), st.integers(0, n - 1))
    )
)
def test_odd_rank_is_found_in_any_order_and_after_saving(case):
    order, odd = case
    snapshot = job(*(waiting(n, "gather" if n == odd else "barrier") for n in order))
    assert outcome(snapshot) == ("deadlock", "collective-mismatch", (odd,))
    reopened = decode_snapshot(gzip.decompress(encode_snapshot(snapshot)))
    assert reopened == snapshot


@given(st.lists(st.one_of(st.none(), st.integers(0, 7)), min_size=2, max_size=8))
def test_receives_deadlock_exactly_when_they_form_a_cycle(choices):
    size = len(choices)
    peers = [None if c is None or c % size == n else c % size for n, c in enumerate(choices)]

    def returns_to(start):
        current = start
        return any((current := None if current is None else peers[current]) == start for _ in peers)

    in_cycles = set(filter(returns_to, range(size)))
    ranks = [
        rank(n, running() if peer is None else receiving(peer)) for n, peer in enumerate(peers)
    ]
    report = diagnose(job(*ranks))
    cycles = [f for f in report.findings if f.code == "send-receive-cycle"]
    assert (report.verdict == "deadlock") == bool(in_cycles)
    assert {each for finding in cycles for each in finding.culprit_ranks} == in_cycles


def test_a_ranks_child_may_yet_set_the_key_that_all_ranks_wait_for():
    askers = [rank(number, in_call("get", CallKind.STORE, None)) for number in range(2)]
    assert outcome(job(*askers))[:2] == ("deadlock", "store-key-unset")
    child = Process(200, parent=100, role=Role.CHILD, threads=(Thread(200, **asleep()),))
    assert outcome(job(*askers, child, size=2))[0] != "deadlock"
