"""`rankle explain` on stacks, tracebacks and exit summaries, clean and messy."""

import bz2
import gzip
import io
import json
import tarfile
import zipfile
from pathlib import Path

import pytest
from faults import text_of
from jobs import run_rankle

import rankle

PASTES = Path(__file__).parents[1] / "fixtures" / "pastes"
ANSWERS = {
    "gil_gdb": ("deadlock", "gil-deadlock", (1,), (0,), "metrics::Flush", "(inferred)"),
    "throw_gdb": (
        "failure",
        "uncaught-cpp-exception",
        (),
        (),
        "loader::Shard::reserve",
        "length_e",
    ),
    "odd_rank_py_spy": ("deadlock", "collective-mismatch", (3,), (0, 1, 2), "share_best", "gather"),
    "exception_torchrun": ("failure", "uncaught-exception", (9,), (8,), "collate", "consequence"),
    "oom_slurm": ("failure", "out-of-memory", (2,), (0, 1, 3), None, "out-of-memory killer"),
    "segfault_faulthandler": ("failure", "crash", (3,), (), "read_image", "SIGSEGV"),
    "build_lock_pystack": ("stall", "build-lock", (5,), (), "<module>", "stale"),
}


def paste(name):
    return (PASTES / f"{name}.txt").read_text()


def explain(tmp_path, content, name="paste.txt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return rankle.diagnose(rankle.load(tmp_path / name))


def check(name, report):
    verdict, code, culprits, waiting, function, phrase = ANSWERS[name]
    [finding] = report.findings
    assert (report.verdict, finding.code) == (verdict, code), finding
    assert (finding.culprit_ranks, finding.waiting_ranks) == (culprits, waiting)
    assert (finding.places[0].function if finding.places else None) == function
    assert phrase in text_of(finding)


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def in_tar(text):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        member = tarfile.TarInfo("logs/out.txt")
        member.size = len(text.encode())
        archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def in_zip(text):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("out.txt.gz", gzip.compress(text.encode()))
    return packed.getvalue()


MESSES = {
    "clean": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-be"),
    "utf-16 unmarked, coloured": lambda text: MESSES["coloured"](text).encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "latin-1 in utf-8": lambda text: "caf\xe9 ".encode("latin-1") + f"caf\xe9\n{text}".encode(),
    "zeroed stretch": lambda text: b"step 1\n" * 300 + bytes(5000) + f"\n{text}".encode(),
    "bzip2": lambda text: bz2.compress(text.encode(), 1),
    "gzip": lambda text: gzip.compress(text.encode()),
    "tar": in_tar,
    "zip": in_zip,
    "fenced": lambda text: f"Hello, this is what I get.\n\n```text\n{text}```\nAny idea?",
    "quoted": each_line(lambda line: f"> {line}"),
    "coloured": each_line(lambda line: f"\x1b[1;31m{line[:9]}\x1b[0m{line[9:]}"),
    "timestamps": each_line(lambda line: f"2026-03-02T10:00:01.1234567Z {line}"),
    "pod": each_line(lambda line: f"[pod/trainer-0/main] {line}"),
    "blank lines": each_line(lambda line: f"{line}\n"),
    "trailing spaces": each_line(lambda line: f"{line}  "),
    "progress bars": each_line(lambda line: f" 40%|####  | 4/10 [00:01<00:02, 3.1it/s]\r{line}"),
    "long log above": lambda text: "step 1 loss 0.25 lr 0.001\n" * 161_300 + text,
}


@pytest.mark.parametrize("mess", MESSES)
@pytest.mark.parametrize("name", ANSWERS)
def test_paste_gets_its_answer_however_messy(tmp_path, name, mess):
    check(name, explain(tmp_path, MESSES[mess](paste(name))))


@pytest.mark.parametrize("name", ["gil_gdb", "throw_gdb"])
def test_lines_that_a_terminal_wrapped(tmp_path, name):
    wrap = each_line(lambda line: "\n".join(line[at : at + 80] for at in range(0, len(line), 80)))
    check(name, explain(tmp_path, wrap(paste(name))))


def test_ranks_from_the_names_of_files_and_folders(tmp_path):
    usual, odd = paste("odd_rank_py_spy").replace("worker 0-2", "").split("worker 3")
    for name, text in {"rank_0.txt": usual, "worker-1/out": usual, "node2.rank7.log": odd}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    [finding] = rankle.diagnose(rankle.load(tmp_path)).findings
    assert (finding.culprit_ranks, finding.waiting_ranks) == ((7,), (0, 1))


def test_stacks_without_ranks_name_none_and_say_what_would(tmp_path):
    report = explain(tmp_path, paste("odd_rank_py_spy").replace("worker", "and"))
    assert (report.verdict, report.findings[0].culprit_ranks) == ("deadlock", ())
    assert "rank_N.txt" in report.findings[0].help


def test_one_waiting_rank_is_not_blamed(tmp_path):
    report = explain(tmp_path, "rank 3:" + paste("odd_rank_py_spy").split("worker 3")[1])
    assert (report.verdict, report.findings[0].culprit_ranks) == ("inconclusive", ())
    assert "py-spy dump" in report.findings[0].help


def test_local_rank_is_not_taken_for_a_global_one(tmp_path):
    lines = [line for line in paste("exception_torchrun").splitlines() if "[rank9]" in line]
    report = explain(tmp_path, "\n".join(lines).replace("[rank9]: ", ""))
    assert report.summary == "local rank 1 has raised `KeyError: 'label'`"
    assert report.findings[0].culprit_ranks == ()


def test_unprefixed_traceback_goes_to_the_one_rank_that_failed(tmp_path):
    lines = paste("exception_torchrun").splitlines()
    own = [line.partition("[rank9]: ")[2] for line in lines if "[rank9]" in line]
    report = explain(tmp_path, "\n".join([*own, *lines[9:]]))
    assert report.summary == "rank 8 has raised `KeyError: 'label'`"


def test_one_crash_in_several_runs_is_one_finding(tmp_path):
    for run in ("monday", "tuesday"):
        (tmp_path / f"{run}.log").write_text(f"test_{run} ... \n{paste('throw_gdb')}")
    (tmp_path / "friday.log").write_text(paste("segfault_faulthandler"))
    same, other = rankle.diagnose(rankle.load(tmp_path)).findings
    assert "the same failure is in 2 files" in same.evidence[0]
    assert (same.code, other.code) == ("uncaught-cpp-exception", "crash")


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        (
            "register (pool.py:9)\n    __del__ (pool.py:30)\n    register (pool.py:11)",
            "self-deadlock",
        ),
        (
            "pthread_mutex_lock (libc.so.6)\n    __getitem__ (fit.py:8)\n"
            "    _launch (multiprocessing/popen_fork.py:71)",
            "fork-inherited-lock",
        ),
    ],
)
def test_fault_that_one_stack_gives_away(tmp_path, frames, code):
    report = explain(tmp_path, f'Thread 40 (idle): "MainThread"\n    {frames}\n')
    assert (report.verdict, report.findings[0].code) == ("deadlock", code)
    assert report.findings[0].certainty != "proven"


@pytest.mark.real
def test_standard_input_and_a_saved_snapshot(tmp_path):
    saved = tmp_path / "saved"
    first = run_rankle(
        "explain", "-", "--save", saved, "--json", "-", input=paste("odd_rank_py_spy")
    )
    assert json.loads(first.stdout)["findings"][0]["culprit_ranks"] == [3]
    assert run_rankle("explain", saved, "--json", "-").stdout == first.stdout
    assert b"plantedsecret" not in gzip.decompress(saved.read_bytes())


def test_interrupt_inside_a_finalizer_shows_where_it_was_stuck(tmp_path):
    lines = [
        "^CException ignored in: <function Handle.__del__ at 0x7f00>",
        "Traceback (most recent call last):",
        '  File "/job/pool.py", line 30, in __del__',
        "    with self.lock:",
    ]
    report = explain(tmp_path, "\n".join([*lines, "KeyboardInterrupt: "]))
    assert (report.findings[0].code, report.findings[0].certainty) == ("self-deadlock", "possible")
    with pytest.raises(rankle.RankleError):
        explain(tmp_path, "\n".join([*lines, "TypeError: harmless"]))


def test_abort_through_take_gil_at_exit_is_no_deadlock(tmp_path):
    stack = paste("throw_gdb").replace("__cxa_throw", "PyThread_exit_thread")
    stack = stack.replace("std::__throw_length_error(char const*)", "take_gil")
    report = explain(tmp_path, "terminate called without an active exception\n" + stack)
    assert [finding.code for finding in report.findings] == ["abort-at-exit"]


def test_deep_gdb_stack_is_read_whole(tmp_path):
    frames = [f"#{n:<2} 0x00007f00000000{n:02} in f{n} () from /lib/libx.so" for n in range(25)]
    [stack] = explain(tmp_path, "\n".join(frames)).stacks
    assert [frame.function for frame in stack.native] == [f"f{n}" for n in range(25)]


def test_exception_that_was_caught_hides_no_later_cause(tmp_path):
    caught = (
        'Traceback (most recent call last):\n  File "/job/a.py", line 2, in f\nOSError: retry\n'
    )
    for name in ("odd_rank_py_spy", "segfault_faulthandler"):
        report = explain(tmp_path, caught + paste(name))
        assert (report.findings[0].code, report.findings[0].culprit_ranks) == ANSWERS[name][1:3]


def test_rank_that_reports_a_mismatch_is_not_blamed_for_raising(tmp_path):
    def fingerprint(size):
        return f"CollectiveFingerPrint(SequenceNumber=4, OpType=ALLREDUCE, TensorShape=[{size}])"

    def report_of(rank):
        error = (
            f"RuntimeError: Detected mismatch between collectives on ranks. Rank {rank} is running "
            f"collective: {fingerprint(8)}, but Rank 1 is running collective: {fingerprint(9)}."
        )
        lines = ["Traceback (most recent call last):", '  File "/job/a.py", line 2, in f', error]
        return "".join(f"[rank{rank}]: {line}\n" for line in lines)

    [finding] = explain(tmp_path, report_of(0) + report_of(2)).findings
    assert (finding.code, finding.culprit_ranks) == ("size-mismatch", (1,))
