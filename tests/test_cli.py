"""The contract of the command line: outputs, files and exit statuses."""

import gzip
import json
import os
import pty
import stat
import subprocess
import sys

import pytest
from jobs import RANKLE, python, run_rankle

import rankle
from rankle.model.snapshot import FORMAT_VERSION


@pytest.fixture
def hung(start):
    secrets = ["--hf-token", "plantedsecret1", "postgres://ann:plantedsecret2@db/x"]
    job = start(
        python("plain_locks", "Lock", "with", *secrets), environment={"API_KEY": "plantedsecret3"}
    )
    job.wait_ready()
    job.settle("lock-order", patient=False)
    return job


def test_saved_snapshot_gives_the_same_report(hung, tmp_path):
    saved, first, second = (tmp_path / name for name in ("hang", "first.json", "second.json"))
    live = run_rankle("attach", hung.pid, "--save", saved, "--json", first)
    later = run_rankle("explain", saved, "--json", second)
    assert live.returncode == later.returncode == 1
    assert live.stdout == later.stdout
    assert first.read_text() == second.read_text()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    content = gzip.decompress(saved.read_bytes())
    assert json.loads(content)["format"] == FORMAT_VERSION
    assert b"plantedsecret" not in content
    assert rankle.diagnose(rankle.load(saved)).verdict == "deadlock"


def test_json_alone_goes_to_standard_output(hung):
    result = run_rankle("attach", hung.pid, "--json", "-")
    report = json.loads(result.stdout)
    assert (report["schema"], report["verdict"], report["gaps"]) == (1, "deadlock", [])
    finding = report["findings"][0]
    assert (finding["culprit_ranks"], finding["waiting_ranks"]) == ([0], [])
    assert {"code", "headline", "certainty", "evidence", "help"} <= finding.keys()
    assert {"rank", "file", "line", "function"} <= finding["places"][0].keys()
    assert result.stderr == ""


def test_text_leads_with_verdict_culprit_and_line_and_fits_a_screen(hung):
    lines = run_rankle(
        "attach", hung.pid, env=os.environ | {"FORCE_COLOR": "1"}
    ).stdout.splitlines()
    assert lines[0].startswith("deadlock: ")
    assert "culprit: rank 0" in lines[1]
    assert "plain_locks.py:" in lines[2]
    assert lines[3].strip() == "with second:  # here"
    assert len(lines) <= 24
    assert "\x1b" not in "".join(lines)
    everything = run_rankle("attach", hung.pid, "--stacks").stdout
    assert "in heartbeat" in everything
    assert "[native] " in everything


def test_colour_on_a_terminal(hung):
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "PATH": os.environ["PATH"]}
    subprocess.run([*RANKLE, "attach", str(hung.pid)], stdout=theirs, env=environment, timeout=60)
    assert os.read(ours, 100).startswith(b"\x1b[1;31mdeadlock")
    os.close(ours)
    os.close(theirs)


def test_file_that_cannot_be_written_loses_nothing_else(hung, tmp_path):
    result = run_rankle(
        "attach", hung.pid, "--save", tmp_path / "no" / "hang", "--json", tmp_path / "report"
    )
    assert result.returncode == 2
    assert "cannot write" in result.stderr
    assert result.stdout.startswith("deadlock")
    assert json.loads((tmp_path / "report").read_text())["verdict"] == "deadlock"


@pytest.mark.real
def test_public_names_are_few_and_need_no_torch():
    assert rankle.__all__ == [
        "RankleError",
        "Report",
        "Snapshot",
        "capture",
        "diagnose",
        "load",
        "save",
    ]
    program = "import sys; from rankle import *; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
