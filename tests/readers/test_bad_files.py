"""No file may crash or hang `rankle explain`, or cost it the other files."""

import contextlib
import gzip
import io
import os
import random
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import run_rankle

import rankle
from rankle.model.snapshot import GapKind
from rankle.readers import blocks
from rankle.readers.files import unpacking
from rankle.render.json import to_json
from rankle.render.terminal import write_report

FIXTURES = Path(__file__).parents[1] / "fixtures"
GOOD = FIXTURES / "pastes" / "throw_gdb.txt"
LINES = [
    line
    for path in sorted(FIXTURES.rglob("*"))
    if path.is_file()
    for line in path.read_bytes().splitlines(keepends=True)
]


def nested(levels):
    data = GOOD.read_bytes()
    for _ in range(levels):
        data = gzip.compress(data)
    return data


BAD = {
    "empty": (b"", "is empty"),
    "binary": (random.Random(0).randbytes(5000), "binary"),
    "prose": (b"Dear diary,\nnothing happened.\n", "holds no stack"),
    "cut-gzip": (gzip.compress(b"step 1\n" * 1000)[:30], "cut short"),
    "cut-zip": (b"PK\x03\x04" + bytes(40), "cut short"),
    "nested": (nested(9), "levels deep"),
    "deep-json": (b'{"entries":' + b"[" * 100_000 + b'"profiling_name"', "JSON"),
}


@pytest.mark.real
@pytest.mark.parametrize("name", BAD)
def test_bad_file_gets_one_line_and_the_others_are_read(tmp_path, name):
    content, cause = BAD[name]
    (tmp_path / name).write_bytes(content)
    alone = run_rankle("explain", tmp_path / name)
    [line] = alone.stderr.splitlines()
    assert alone.returncode == 2
    assert name in line
    assert cause in line
    report = rankle.diagnose(rankle.load(tmp_path / name, GOOD))
    assert report.verdict == "failure"
    assert [gap.what for gap in report.gaps] == [str(tmp_path / name)]
    is_foreign = name in ("empty", "binary", "prose")
    assert report.gaps[0].kind is (GapKind.UNRECOGNISED if is_foreign else GapKind.UNREAD)


def test_what_is_not_there_is_missing(tmp_path):
    gaps = rankle.load(tmp_path, tmp_path / "gone", GOOD).gaps
    assert [gap.kind for gap in gaps] == [GapKind.MISSING] * 2


@pytest.mark.parametrize("steps", [0, 300_000])
def test_last_line_of_a_gzip_stream_that_was_never_closed(tmp_path, steps):
    log = "".join(f"step {n} loss 0.25\n" for n in range(steps))
    log += 'Traceback (most recent call last):\n  File "/job/a.py", line 2, in f\nKeyError: 7'
    packer = zlib.compressobj(wbits=31)
    (tmp_path / "log").write_bytes(packer.compress(log.encode()) + packer.flush(zlib.Z_SYNC_FLUSH))
    report = rankle.diagnose(rankle.load(tmp_path / "log"))
    assert "`KeyError: 7`" in report.summary
    assert "cut short" in report.gaps[0].why


def test_what_comes_before_the_damage_is_read(tmp_path):
    packed = gzip.compress(GOOD.read_bytes() + random.Random(0).randbytes(50_000).hex().encode())
    (tmp_path / "log.gz").write_bytes(packed[:-2000])
    report = rankle.diagnose(rankle.load(tmp_path / "log.gz"))
    assert report.verdict == "failure"
    assert "cut short" in report.gaps[0].why


def test_limits_on_a_line_and_on_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "LONGEST_LINE", 3 << 20)
    (tmp_path / "line").write_bytes(b"x" * (8 << 20))
    with pytest.raises(rankle.RankleError, match="line longer than 3 MB"):
        rankle.load(tmp_path / "line")
    monkeypatch.setattr(unpacking, "LARGEST_DOCUMENT", 1 << 20)
    (tmp_path / "bomb").write_bytes(gzip.compress(b"\n" * (64 << 20)))
    with pytest.raises(rankle.RankleError, match="far more than any real log"):
        rankle.load(tmp_path / "bomb")


def test_fifo_in_a_folder_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "log").write_bytes(GOOD.read_bytes())
    assert rankle.diagnose(rankle.load(tmp_path)).verdict == "failure"


@st.composite
def damaged_lines(draw):
    start = draw(st.integers(0, len(LINES) - 1))
    lines = LINES[start : start + draw(st.integers(1, 30))]
    for _ in range(draw(st.integers(0, 4))):
        index = draw(st.integers(0, len(lines) - 1))
        cut = draw(st.integers(0, len(lines[index])))
        junk = draw(st.sampled_from([b"9" * 5000, b"(" * 3000, b" " * 9000, b"\n", b"-1", b"\xff"]))
        rest = draw(st.sampled_from([b"", lines[index][cut:]]))
        lines[index] = lines[index][:cut] + draw(st.sampled_from([b"", junk])) + rest
    return b"".join(lines)


@settings(max_examples=int(os.environ.get("RANKLE_TEST_EXAMPLES", "300")))
@given(st.lists(damaged_lines(), min_size=1, max_size=4))
def test_damaged_text_gives_a_report_or_an_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(b"".join(pieces))
    with contextlib.suppress(rankle.RankleError):
        # Beside a good file, so that a reader that raises shows as a gap.
        assert {gap.what for gap in rankle.load(path, GOOD).gaps} <= {str(path)}
        snapshot = rankle.load(path)
        report = rankle.diagnose(snapshot)
        write_report(report, io.StringIO(), stacks=True)
        rankle.save(snapshot, path)
        assert to_json(rankle.diagnose(rankle.load(path))) == to_json(report)


@pytest.mark.real
@pytest.mark.parametrize("option", ["--json", "--html", "--markdown", "--save"])
def test_output_never_replaces_an_input(tmp_path, option):
    log, text = tmp_path / "job.log", "step 1\n"
    log.write_text(text)
    result = run_rankle("explain", log, option, "./job.log", cwd=tmp_path)
    assert (result.returncode, log.read_text()) == (2, text)
    assert f"{option} would overwrite ./job.log" in result.stderr
