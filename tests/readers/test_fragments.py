"""The part of a log that looked important."""

import pytest
from logs import answer, explain, loses, raises, steps, torchrun_says, traceback

FRAGMENTS = {
    "no heading": ([*raises(1, "IndexError: out")[2:], *loses(0)], [1], "IndexError", 31),
    "one line": (["[rank3]: ValueError: bad shape"], [3], "ValueError: bad shape", None),
    "in backticks": (["`TypeError: no len()`"], [], "TypeError: no len()`", None),
    "one paragraph": ([" ".join(traceback("KeyError: 7"))], [], "KeyError: 7", 31),
    "one paragraph, prefixed": ([" ".join(raises(4, "KeyError: 7"))], [4], "KeyError: 7", 31),
    "two ranks on one line": (
        [raises(1, "KeyError: 7")[0] + loses(0)[0], *raises(1, "KeyError: 7")[1:], *loses(0)[1:]],
        [1],
        "KeyError",
        31,
    ),
    "a prefix on the heading alone": (
        ["[2026-03-02 10:00:01 TP2] It failed: " + "\n".join(traceback("KeyError: 7"))],
        [2],
        "KeyError",
        31,
    ),
    "named above, and cut": (
        ["10:00:01 CRITICAL Uncaught ZeroDivisionError: by zero", *traceback("")[:4]],
        [],
        "ZeroDivisionError",
        31,
    ),
    "IPython": (
        [
            "KeyError                 Traceback (most recent call last)",
            "File /job/fit.py:31, in collate(rows)",
            "     30 def collate(rows):",
            "---> 31     return rows[7]",
            "",
            "KeyError: 7",
        ],
        [],
        "KeyError: 7",
        31,
    ),
    "Rich": (
        [
            "╭──── Traceback (most recent call last) ────╮",
            "│ /job/fit.py:31 in collate                 │",
            "│ ❱ 31 │   return rows[7]                   │",
            "╰───────────────────────────────────────────╯",
            "KeyError: 7",
        ],
        [],
        "KeyError: 7",
        31,
    ),
    "a kernel's assertion": (
        ["Loss.cu:250: nll: block: [0,0,0], thread: [7,0,0] Assertion `t < n_classes` failed."],
        [],
        "n_classes",
        None,
    ),
}


@pytest.mark.parametrize("name", FRAGMENTS)
def test_fragment(tmp_path, name):
    lines, culprits, words, line = FRAGMENTS[name]
    report = explain(tmp_path, lines)
    assert answer(report, words) == (culprits, "code", [])
    assert next((place.line for place in report.findings[0].places), None) == line


def test_frames_that_are_labelled_by_hand(tmp_path):
    def frames(call):
        return [f"  {call} (torch/distributed/distributed_c10d.py:30)", "  step (fit.py:8)"]

    report = explain(tmp_path, ["TP2:", *frames("broadcast"), "", "TP0-1:", *frames("all_reduce")])
    assert answer(report, "broadcast") == ([2], "code", [])


def test_an_interrupt_shows_where_a_process_was_stuck(tmp_path):
    lines = ["^CException ignored in: <function Ref.__del__>", *traceback("", "__del__")[::3][:2]]
    assert explain(tmp_path, lines).findings[0].code == "self-deadlock"


def test_a_stack_of_gdbs_without_its_first_frames(tmp_path):
    lines = [
        "#3  0x00007f0000001000 in abort () from /lib/libc.so.6",
        "#4  0x00007f0000002000 in loader::check (n=3) at shard.cc:9",
    ]
    assert "loader::check" in explain(tmp_path, lines).summary


def test_a_signal_that_was_raised_again(tmp_path):
    again = "#0  0x00007f0000001000 in raise (sig=11) at raise.c:26"
    lines = [
        "Program terminated with signal SIGSEGV, Segmentation fault.",
        again,
        "Thread 1 (Thread 0x7f01 (LWP 70)):",
        again,
        "#1  <signal handler called>",
        "#2  0x00007f0000002000 in loader::sum (n=3) at shard.cc:9",
    ]
    assert "loader::sum" in explain(tmp_path, lines).summary


def test_a_message_that_was_broken_by_hand(tmp_path):
    lines = ["RuntimeError: Gloo connectFullMesh failed with", "   refused, remote=[127.0.1.1]:99"]
    assert answer(explain(tmp_path, lines), "GLOO_SOCKET_IFNAME") == ([], "configuration", [])


def test_nothing_is_proven_beside_a_traceback_that_is_cut(tmp_path):
    report = explain(tmp_path, [*raises(0, "")[:4], *raises(1, "KeyError: 7")])
    assert report.findings[0].certainty == "likely"
    assert "fit.py:31" in report.gaps[0].why


def test_a_launchers_root_cause_alone_names_nobody(tmp_path):
    report = explain(tmp_path, [*steps(), *torchrun_says({0: 1, 1: -15})])
    assert answer(report, "is missing") == ([], "unknown", [])


def test_an_unknown_error_alone_is_a_lead_and_no_verdict(tmp_path):
    report = explain(tmp_path, [*steps(), "ERROR:checker:the result differs from its rerun"])
    assert (report.verdict, answer(report, "differs")) == ("inconclusive", ([], "unknown", []))
