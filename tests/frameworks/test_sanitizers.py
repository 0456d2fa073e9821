"""ThreadSanitizer's reports: GCC's from a real program, Clang's written here."""

import contextlib
import itertools
import subprocess

import jobs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rankle
from rankle.model.errors import RankleError

CLANG = """\
WARNING: ThreadSanitizer: data race (pid=41)
  Read of size 4 at 0x7b0400000010 by thread T2 (mutexes: write M0):
    #0 Cache::size() const /src/cache.cc:12:10 (trainer+0xd1) (BuildId: 0a1b)

  Previous write of size 4 at 0x7b0400000010 by main thread:
    #0 memset <null> (trainer+0x51) (BuildId: 0a1b)
    #1 Cache::fill(int, char const*) /src/cache.cc:30:3 (trainer+0xe2) (BuildId: 0a1b)

  Thread T2 (tid=43, running) created by main thread at:
    #0 pthread_create <null> (trainer+0x52) (BuildId: 0a1b)
    #1 main /src/main.cc:5:1 (trainer+0xf3) (BuildId: 0a1b)

SUMMARY: ThreadSanitizer: data race /src/cache.cc:12:10 in Cache::size() const
"""


@pytest.fixture(scope="module")
def racy(tmp_path_factory):
    program = tmp_path_factory.mktemp("races") / "races"
    command = ["c++", "-g", "-fsanitize=thread", "-o", program, jobs.program("races.cpp")]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("the compiler has no ThreadSanitizer")
    return program


def explain(folder, text):
    (folder / "job.log").write_text(text)
    return rankle.diagnose(rankle.load(folder / "job.log"))


@pytest.mark.real
@pytest.mark.parametrize(
    ("fault", "code", "functions", "words"),
    [
        ("race", "data-race", {"count_step", "read_steps"}, "`count_step` writes memory"),
        (
            "destroy",
            "destroyed-in-use",
            {"Mailbox::~Mailbox", "Mailbox::post"},
            "destroys a condition variable that another thread is notifying",
        ),
        ("free", "use-after-free", {"release_buffer", "read_buffer"}, "`release_buffer` has freed"),
        ("order", "lock-order-inversion", {"enqueue", "report"}, "opposite orders"),
    ],
)
def test_real_report(racy, tmp_path, fault, code, functions, words):
    output = subprocess.run([racy, fault], capture_output=True, text=True, timeout=60).stderr
    if "WARNING" not in output and ("FATAL" in output or not output):
        pytest.skip("ThreadSanitizer cannot run with this kernel's address layout")
    report = explain(tmp_path, output)
    [finding] = report.findings
    assert (report.verdict, finding.code, finding.culprit_ranks) == ("failure", code, ())
    assert words in finding.headline
    assert {place.function for place in finding.places} == functions
    assert all(place.file.endswith("races.cpp") and place.line for place in finding.places)


def test_one_race_on_interleaved_ranks_is_one_finding(tmp_path):
    lines = (2 * CLANG).splitlines()
    text = "".join(f"[rank{r}]: {line}\nloss 0.1\n" for line, r in itertools.product(lines, (0, 3)))
    [finding] = explain(tmp_path, text).findings
    assert finding.culprit_ranks == (0, 3)
    assert [(p.function, p.line) for p in finding.places] == [
        ("Cache::fill", 30),
        ("Cache::size", 12),
    ]
    assert "4 times" in finding.evidence[-1]


def test_races_at_different_lines_are_kept_apart(tmp_path):
    assert len(explain(tmp_path, CLANG + CLANG.replace("cc:30", "cc:31")).findings) == 2


def test_a_lost_stack_is_not_taken_from_the_next_section(tmp_path):
    lines = CLANG.splitlines()
    lines[5:7] = ["    [failed to restore the stack]"]
    [finding] = explain(tmp_path, "\n".join(lines)).findings
    assert [place.function for place in finding.places] == ["Cache::size"]


def test_a_summary_alone_gives_its_place(tmp_path):
    [finding] = explain(tmp_path, CLANG.splitlines()[-1]).findings
    assert (finding.code, finding.places[0].line) == ("data-race", 12)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(CLANG.splitlines()), st.integers(0, 150), st.text())))
def test_any_jumble_of_lines(tmp_path_factory, parts):
    text = "\n".join(line[:cut] + noise for line, cut, noise in parts)
    with contextlib.suppress(RankleError):
        explain(tmp_path_factory.getbasetemp(), text)
