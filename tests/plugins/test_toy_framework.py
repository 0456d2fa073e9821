"""A framework in one file outside the package, found through its entry point alone."""

import shutil
import sys
from pathlib import Path

import pytest
from jobs import read_report, run_rankle

from rankle.model.report import Verdict

pytestmark = pytest.mark.real
RUNNER = """
import os, pathlib, sys, time, types
leg = int(os.environ["RELAY_LEG"])
relay = sys.modules["relay"] = types.ModuleType("relay")
relay.baton = "red" if leg == 1 else "blue"
os.write(1, f"[rank{leg}]: handing over {relay.baton}\\n".encode())
pathlib.Path(f"ready.{os.getpid()}").touch()
time.sleep(3600)
"""
RACE = 'for leg in 0 1 2; do RELAY_LEG=$leg RELAY_LEGS=3 "$0" -c "$1" & done; wait'


@pytest.fixture
def race(start):
    job = start(["sh", "-c", RACE, sys.executable, RUNNER])
    job.wait_ready(3)
    return job


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    package = tmp_path / "site" / "relay-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: relay\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[rankle.frameworks]\nrelay = rankle_relay\n")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    return Path(shutil.copy(Path(__file__).with_name("rankle_relay.py"), package.parent))


@pytest.mark.parametrize("command", ["attach", "explain"])
def test_its_finding_comes_live_and_from_a_log(race, plugin, command, tmp_path):
    run_rankle(command, race.pid if command == "attach" else race.log, "--json", tmp_path / "out")
    report = read_report(tmp_path / "out")
    [finding] = report.findings
    assert (report.verdict, finding.code) == (Verdict.DEADLOCK, "wrong-baton")
    assert (finding.culprit_ranks, finding.waiting_ranks) == ((1,), (0, 2))
    assert finding.headline == "the red baton is not the team's"


@pytest.mark.parametrize("rule", ["operations", "waits", "name_root", "faults"])
def test_a_rule_that_raises_costs_only_a_gap(race, plugin, rule):
    plugin.write_text(f"{plugin.read_text()}\n{rule} = lambda *_: 1 / 0\n")
    result = run_rankle("attach", race.pid)
    assert "Traceback" not in result.stderr
    assert "what is known of relay" in result.stdout
    assert "ZeroDivisionError" in result.stdout
