"""What GPU jobs print: both of torch's NCCL back ends, RAS's errors, and a kernel's fault."""

import json
import signal

import pytest
from test_logs import WORLD, call, explain, gist, ras, status, timeout, warn  # noqa: F401

import rankle
from rankle.model.endings import Crash, Ending
from rankle.model.snapshot import FORMAT_VERSION, Process, Role, Snapshot, State
from rankle.model.threads import Frame, Raised

# ruff: noqa: F811

ASSERT = "CUDA error: device-side assert triggered"
ACCESS = "CUDA error: an illegal memory access was encountered"
KERNEL = "/src/Indexing.cu:88: pick: block: [4,0,0], thread: [1,0,0] Assertion `i < n` failed."
NOBODY = ("failure", "timed-out", [])


def words(report):
    first = report.findings[0]
    return " ".join([first.headline, *first.evidence, first.help])


def blamed(report):
    return sorted({rank for finding in report.findings for rank in finding.culprit_ranks})


def died(rank, code=-6):
    return [
        "Root Cause (first observed failure):",
        "[0]:",
        f"  rank      : {rank} (local_rank: {rank})",
        f"  exitcode  : {code} (pid: {700 + rank})",
    ]


def raises(rank, text, line=5, kind="RuntimeError"):
    lines = [
        "Traceback (most recent call last):",
        f'  File "t.py", line {line}, in step',
        "    f()",
    ]
    return [f"[rank{rank}]: {each}" for each in (*lines, f"{kind}: {text}")]


def watched(*endings, **more):
    processes = tuple(
        Process(
            700 + rank,
            Role.RANK,
            rank=rank,
            state=State.EXITED,
            exit_status=code,
            ending=ending,
            **more,
        )
        for rank, (code, ending) in enumerate(endings)
    )
    return rankle.diagnose(Snapshot(FORMAT_VERSION, processes=processes, world_size=len(endings)))


@pytest.mark.parametrize("counts", [(3, 3), (3, 99), (-1, -1)])
def test_a_count_that_may_be_of_sends_blames_nobody(explain, counts):
    report = explain([timeout(0, sequence=100, rank=0), status(1, *counts)])
    assert gist(report) == NOBODY
    assert "sends and receives" in words(report)


def test_a_high_count_of_sends_is_no_extra_call(explain):
    others = [status(n, 6, 6) for n in (2, 3, 4)]
    assert blamed(explain([timeout(0, rank=0), status(1, 50, 50), *others])) == []


def test_counters_that_stand_still_on_a_waiter_blame_nobody(explain):
    lines = [timeout(0, sequence=1, rank=0), status(0, -1, -1), status(1, -1, -1)]
    assert gist(explain(lines)) == NOBODY


def nccl2(rank, text, member=None, group="0"):
    member = rank if member is None else member
    return f"[rank{rank}]:[E101 10:00:00.1 W.cpp:1] [TC][rank={member}][name={group}] {text}"


EXPIRED = "Operation timed out after 5900 ms"
NCCL2_TIME_OUTS = {
    "the first line": [nccl2(1, EXPIRED)],
    "the abort": [nccl2(1, "Aborting process on rank 1 due to timeout - a reason"), *died(1)],
    "in a subgroup": [nccl2(1, EXPIRED, 0, "4"), *died(1)],
    "an exception": raises(1, "NCCL operation timed out"),
    "a line and its exception": [nccl2(1, EXPIRED, 0, "4"), *raises(1, "NCCL operation timed out")],
    "under the old words": raises(
        1, "Watchdog caught collective operation timeout: NCCL operation timed out"
    ),
}


@pytest.mark.parametrize("name", NCCL2_TIME_OUTS)
def test_a_rank_that_times_out_on_the_new_back_end_is_a_waiter(explain, name):
    report = explain(NCCL2_TIME_OUTS[name])
    assert (gist(report), blamed(report)) == (NOBODY, [])
    assert report.findings[0].waiting_ranks == (1,)
    assert "another group" not in words(report)


def test_another_programs_time_out_is_not_nccls(explain):
    assert gist(explain(raises(1, EXPIRED))) == ("failure", "uncaught-exception", [1])


def test_an_abort_for_a_remote_error_is_a_victims(explain):
    text = "nccl hit async error on rank 1: remote process exited or there was a network error"
    for lines in ([nccl2(1, text)], [nccl2(1, text), *died(1)]):
        assert gist(explain(lines)) == ("failure", "peer-lost", [])


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGABRT, "timed-out"), (signal.SIGSEGV, "crash")]
)
def test_the_new_watchdogs_abort_is_a_consequence_under_run(number, code):
    crash = Crash(number, native=(Frame("c10d::nccl2::ProcessGroupNCCL::abortProcess"),))
    report = watched((-number, Ending(1, crash)), (-15, Ending(2)))
    assert gist(report) == ("failure", code, [0] if code == "crash" else [])


def test_a_send_that_raises_one_ranks_op_count_hides_no_mismatch(explain):
    first = [call(n, 0) for n in range(3)]
    second = [call(0, 1, "Send"), call(0, 2), call(1, 1, count=16), call(2, 1)]
    assert gist(explain([*WORLD, *first, *second])) == ("deadlock", "size-mismatch", [1])


def test_a_lost_line_after_a_send_is_no_mismatch(explain):
    own = [call(0, 0, count=1), call(0, 1, "Send"), call(0, 3, count=3)]
    others = [call(n, step, count=step + 1) for n in (1, 2) for step in range(3)]
    assert not explain([*WORLD, *own, *others]).findings


def reported(*lines, stage="Asynchronous", size=4):
    return ras("#0-0 (00ff) ERROR", f"  {stage} error on 1 rank", *lines, size=size)


def by(member, error=""):
    said = error and f" reported {error}"
    return f"  Rank {member}{said} -- GPU 1 managed by process 7{member} on node 10.0.0.1"


RAS_ERRORS = {
    "one rank": (reported(by(1, "System error")), ("nccl-error", [1])),
    "at set-up": (
        reported(by(2, "Unhandled CUDA error"), stage="Initialization"),
        ("cuda-error", [2]),
    ),
    "a small communicator": (reported(by(1, "System error"), size=2), ("nccl-error", [])),
    "a remote error": (reported(by(1, "Remote process error")), ("peer-lost", [])),
    "victims are listed first": (
        reported("  2 ranks reported Remote process error", by(0), by(1), by(3, "Internal error")),
        ("nccl-error", [3]),
    ),
    "all ranks": (
        reported("  4 ranks reported Invalid usage", *map(by, range(4))),
        ("nccl-error", []),
    ),
}


@pytest.mark.parametrize("name", RAS_ERRORS)
def test_errors_in_a_ras_report(explain, name):
    lines, answer = RAS_ERRORS[name]
    assert gist(explain(lines)) == ("failure", *answer)


@pytest.mark.parametrize(
    ("results", "answer"),
    [
        ([0, 2, 0], ("failure", "nccl-error", [1])),
        ([6, 6, 1], ("failure", "cuda-error", [2])),
        ([0, 6, 0], ("failure", "peer-lost", [])),
        ([0, 7, "x"], ("inconclusive", None, [])),
    ],
)
def test_errors_in_a_ras_report_as_json(explain, results, answer):
    ranks = [{"rank": n, "pid": n, "status": {"async_error": r}} for n, r in enumerate(results)]
    document = {"communicators": [{"hash": "0x1", "size": 3, "ranks": ranks}]}
    assert gist(explain(json.dumps(document))) == answer


def test_a_truncated_set_up_message_with_two_sizes(explain):
    report = explain([warn(1, "Message truncated : received 64,80 bytes instead of 32,80")])
    assert gist(report) == ("failure", "setup-mismatch", [])
    assert "64,80 bytes instead of 32,80" in report.summary


def test_an_unknown_attention_line_is_a_note_and_no_fault(explain):
    report = explain([warn(1, "a plug-in was passed over").replace("WARN", "ATTN")])
    assert not report.findings
    assert any("a plug-in was passed over" in note for note in report.notes)


@pytest.mark.parametrize(
    "later",
    [
        ACCESS,
        "CUDA error: unspecified launch failure",
        "NCCL error in: x.cpp:1, unhandled cuda error",
        "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED",
    ],
)
@pytest.mark.parametrize("line", [5, 9])
def test_a_kernels_fault_belongs_to_the_rank_that_raised_first(explain, later, line):
    report = explain([*raises(2, ACCESS), *raises(0, later, line), *raises(1, later, line)])
    assert (gist(report), blamed(report)) == (("failure", "uncaught-exception", [2]), [2])
    assert "only where the error surfaced" in words(report)
    assert "CUDA_LAUNCH_BLOCKING=1" in report.findings[0].help


def test_the_first_may_tell_of_a_kernels_fault_in_another_librarys_words(explain):
    triton = "Triton Error [CUDA]: an illegal memory access was encountered"
    assert blamed(explain([*raises(2, triton), *raises(0, ACCESS)])) == [2]


@pytest.mark.parametrize("ends", [[], [nccl2(0, ACCESS)], ["more output", *raises(0, ACCESS)]])
def test_nccl_may_be_the_first_to_meet_a_kernels_fault(explain, ends):
    met = [warn(n, "Cuda failure 719 'unspecified launch failure'") for n in (2, 0)]
    assert blamed(explain([*WORLD, *met, *ends])) == [2]


def test_a_kernels_fault_under_run():
    def ending(at):
        return 1, Ending(at, raised=Raised("RuntimeError", ACCESS, (Frame("f", "t.py", 3),)))

    report = watched(ending(5), ending(4), ending(6))
    assert blamed(report) == [1]
    assert "only where the error surfaced" in words(report)
    assert "surfaced" not in words(watched(ending(1), settings={"CUDA_LAUNCH_BLOCKING": "1"}))


def test_a_wordless_abort_after_a_kernels_fault_does_not_hide_it():
    ending = Ending(1, Crash(signal.SIGABRT), Raised("RuntimeError", ASSERT))
    assert gist(watched((1, ending))) == ("failure", "uncaught-exception", [0])


@pytest.mark.parametrize("error", [ASSERT, "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED"])
def test_the_kernels_own_assertion_is_quoted(explain, error):
    report = explain([KERNEL, KERNEL.replace("[1,", "[2,"), *raises(1, error)])
    assert "Indexing.cu:88: ... Assertion `i < n` failed" in words(report)


@pytest.mark.parametrize(
    ("line", "is_set"),
    [("+ export CUDA_LAUNCH_BLOCKING=1", True), ("hint: try CUDA_LAUNCH_BLOCKING=1", False)],
)
def test_the_line_is_trusted_only_if_launches_block(explain, line, is_set):
    assert ("surfaced" not in words(explain([line, *raises(1, ASSERT)]))) is is_set


def test_a_kernels_fault_in_watchdog_threads(explain):
    def thrown(rank):
        text = f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] terminated with exception: {ACCESS}"
        aborts = "terminate called after throwing an instance of 'c10::DistBackendError'"
        return [f"[rank{rank}]:[E101 10:00:00.1 P.cpp:1] {text}", aborts, f"  what():  {text}"]

    report = explain([*thrown(3), *thrown(1), *died(1)])
    assert (gist(report), blamed(report)) == (("failure", "uncaught-cpp-exception", [3]), [3])


def test_a_kernels_fault_that_only_a_watchdogs_line_tells(explain):
    report = explain([nccl2(2, f"CUDA error during end event query: {ASSERT}")])
    assert gist(report) == ("failure", "cuda-error", [2])


def test_separate_files_do_not_say_who_raised_first(explain):
    assert blamed(explain(raises(0, ACCESS), raises(1, ACCESS))) == [0, 1]
    assert blamed(explain(raises(0, ACCESS), raises(1, ASSERT))) == [1]


@pytest.mark.parametrize("error", ["CUDA error: out of memory", "no"])
def test_an_earlier_error_of_another_kind_keeps_its_place_and_its_line(explain, error):
    report = explain([*raises(1, error), *raises(0, ACCESS, 9)])
    assert gist(report) == ("failure", "uncaught-exception", [1])
    assert "surfaced" not in words(report)


def stuck(rank, call, enqueued=9, started=None, **more):
    line = status(rank, enqueued, call - 1, sequence=call, **more)
    if started is not None:
        line = line.replace("last comp", f"last started work: {started} (ALLREDUCE), last comp")
    return [timeout(more.get("member", rank), elements=8, sequence=call, rank=rank), line]


STREAMS = {
    "one has not finished": ([*stuck(0, 8), *stuck(1, 7), *stuck(2, 8)], [1]),
    "the others only heard of it": ([*stuck(1, 7, 7), status(0, 8, 7), status(2, 8, 7)], [1]),
    "one has not started": ([*stuck(0, 7, 9, 7), *stuck(1, 7, 9, 7), *stuck(2, 7, 9, 6)], [2]),
    "in a subgroup": (
        [e for n in range(3) for e in stuck(n + 4, 7 + (n > 0), group="3", member=n)],
        [4],
    ),
    "starts are not recorded": ([e for n in range(3) for e in stuck(n, 7, 9, -1)], []),
    "a majority": ([*stuck(0, 7), *stuck(1, 7), *stuck(2, 8)], []),
    "a rank is silent": ([*stuck(0, 8), *stuck(1, 7), *stuck(3, 8)], []),
    "the others count sends": ([*stuck(1, 7, 7), status(0, 40, 40), status(2, 40, 40)], []),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_gpu_that_is_behind_in_the_watchdogs_lines(explain, name):
    lines, culprits = STREAMS[name]
    report = explain(lines)
    assert blamed(report) == culprits
    assert ("an earlier kernel of that rank, in its GPU, or in its link" in words(report)) is bool(
        culprits
    )


def test_a_header_with_a_guid_alone_names_the_group(explain):
    lines = [timeout(n, "BROADCAST" if n == 2 else "REDUCE", rank=n + 4) for n in range(3)]
    lines = [line.replace("[Rank", "[PG GUID 5 Rank") for line in lines]
    assert gist(explain(lines)) == ("deadlock", "collective-mismatch", [6])
