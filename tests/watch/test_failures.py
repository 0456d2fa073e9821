"""`rankle run` on jobs that crash, raise, are killed or corrupt their results."""

import signal
import sys

import pytest
from faults import text_of
from jobs import python, torchrun, watched

FAILURES = {
    "segfault_in_thread": ("crash", "write_through", ("SIGSEGV at address 0x40", "crashes.cpp:9")),
    "throw_in_thread": (
        "uncaught-cpp-exception",
        "queue_for_device",
        ("std::out_of_range", "is 7"),
    ),
    "raise": ("uncaught-exception", "fail", ("ValueError: loss is nan",)),
    "kill": ("killed", "fail", ("SIGKILL", "out-of-memory killer shows no kill")),
}


@pytest.mark.parametrize("how", FAILURES)
def test_first_rank_to_fail_and_its_place_are_named(start, how):
    code, function, phrases = FAILURES[how]
    job = start(watched(torchrun("failing_rank", how, ranks=3)))
    status, report = job.finish()
    [finding] = report.findings
    assert (status, report.verdict, finding.code) == (1, "failure", code)
    assert (finding.culprit_ranks, finding.waiting_ranks) == ((1,), (0, 2))
    assert finding.places[0].function == function
    assert any((place.source or "").endswith("# here") for place in finding.places)
    for phrase in (*phrases, "a consequence: "):
        assert phrase in text_of(finding)
    assert len(job.incidents()) == 1


def test_when_every_rank_raises_alike_the_first_to_exit_is_not_singled_out(start):
    _, report = start(watched(torchrun("failing_rank", "nan", ranks=3))).finish()
    [finding] = report.findings
    assert finding.culprit_ranks == (0, 1, 2)
    assert "every rank failed alike" in text_of(finding)


def test_exception_that_spawn_hides_in_a_file(start):
    _, report = start(watched(python("failing_rank", "raise", "spawn"))).finish()
    assert report.summary == "rank 1 has raised `ValueError: loss is nan`"


def test_rank_that_leaves_early_is_the_cause_of_the_others_errors(start):
    _, report = start(watched(torchrun("failing_rank", "leave"))).finish()
    assert (report.findings[0].code, report.findings[0].culprit_ranks) == ("rank-exited", (1,))


def crashing(function, *options):
    program = f"import ctypes, os; ctypes.CDLL(os.environ['SCENARIO_LIBRARY']).{function}()"
    return watched([sys.executable, *options, "-c", program])


@pytest.mark.parametrize(
    ("function", "number", "place"),
    [
        ("segfault_here", signal.SIGSEGV, "write_through"),
        ("overflow_stack", signal.SIGSEGV, "descend"),
        ("call_null", signal.SIGSEGV, "call_null"),
        ("divide_by_zero", signal.SIGFPE, "divide_by_zero"),
    ],
)
def test_process_dies_as_it_would_have(start, function, number, place):
    status, report = start(crashing(function)).finish()
    assert status == -number
    assert f"in `{place}`" in report.summary


def test_faulthandler_still_has_its_turn(start):
    job = start(crashing("segfault_in_thread", "-X", "faulthandler"))
    status, report = job.finish()
    assert status == -signal.SIGSEGV
    assert "Fatal Python error: Segmentation fault" in job.output()
    assert "SIGSEGV at address 0x40 in `write_through`" in report.summary


def test_program_sees_default_handlers_and_its_own_are_respected(start):
    program = """if True:
        import os, signal
        assert signal.getsignal(signal.SIGSEGV) is signal.SIG_DFL
        signal.signal(signal.SIGABRT, lambda *_: print("handled"))
        os.kill(os.getpid(), signal.SIGABRT)
    """
    job = start(watched([sys.executable, "-c", program]))
    assert job.finish()[0] == 0
    assert job.output() == "handled\n"


def test_gloo_abort_is_traced_to_the_mismatch(start):
    status, report = start(watched(torchrun("mismatched_payload", "size", ranks=3))).finish()
    mismatch, abort = report.findings[:2]
    assert (status, report.verdict) == (1, "failure")
    assert (mismatch.code, mismatch.culprit_ranks) == ("size-mismatch", (1,))
    assert mismatch.places[0].source.endswith("# here")
    assert "gloo::EnforceNotMet" in abort.headline


def test_silent_dtype_mismatch_is_a_failure_although_the_job_succeeds(start):
    command = watched(torchrun("mismatched_payload", "dtype", ranks=3))
    status, report = start(command, environment={"SCENARIO_STEPS": "5"}).finish()
    [finding] = report.findings
    assert (status, report.verdict, finding.culprit_ranks) == (0, "failure", (1,))
    assert "bfloat16 [32768] to `all_reduce` where ranks 0, 2 pass float16" in finding.headline
    assert finding.places[0].source.endswith("# here")


def test_collectives_that_may_differ_are_left_alone(start):
    job = start(watched(torchrun("legal_differences")))
    status, report = job.finish()
    assert (status, report.verdict) == (0, "healthy"), job.output()
    assert not job.incidents()


def test_setting_that_differs_is_a_warning(start):
    rank = " ".join(python("extra_collective", "healthy"))
    command = [*torchrun("", options=["--no-python"])[:-1], "sh", "-c", f"NCCL_ALGO=a$RANK {rank}"]
    job = start(watched(command), environment={"SCENARIO_STEPS": "200"})
    assert job.finish()[0] == 0
    assert job.output().count("NCCL_ALGO must agree across ranks, and is a") == 1


def test_failure_that_a_restart_mends_is_only_a_note_in_the_end(start):
    job = start(watched(torchrun("restarted", "healthy", options=["--max-restarts=1"])))
    status, report = job.finish()
    assert (status, report.verdict) == (0, "healthy")
    assert "OSError: first attempt" in report.notes[0]


def test_failure_that_a_script_ignores_is_still_the_verdict(start):
    command = ["sh", "-c", '"$@"; true', "-", *torchrun("failing_rank", "raise")]
    status, report = start(watched(command)).finish()
    assert (status, report.verdict, report.findings[0].culprit_ranks) == (0, "failure", (1,))


def test_without_the_library_the_report_says_what_is_missing(start):
    command = watched(torchrun("failing_rank", "kill"), "--no-preload")
    _, report = start(command).finish()
    assert report.verdict == "failure"
    assert "--no-preload" in report.gaps[0].why
