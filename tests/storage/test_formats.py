"""Files of every released format still open, whole. The fixtures never change."""

import gzip
import json
import shutil
from pathlib import Path

import msgspec
import pytest
from jobs import run_rankle

import rankle
from rankle.hunt.state import load_replay, load_state
from rankle.storage.snapshots import encode_snapshot

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"


def holds(new, old):
    """Whether nothing of the old JSON value is lost. Fields may have been added."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_snapshot_of_format_1():
    file = FORMATS / "snapshot-1.rankle"
    snapshot = rankle.load(file)
    again = encode_snapshot(snapshot)
    assert holds(*(json.loads(gzip.decompress(data)) for data in (again, file.read_bytes())))
    finding = rankle.diagnose(snapshot).findings[0]
    assert (finding.code, finding.culprit_ranks) == ("gil-deadlock", (1,))
    assert finding.places[0].source.endswith("# here")


@pytest.mark.real
def test_hunt_of_format_1(tmp_path):
    folder = shutil.copytree(FORMATS / "hunt-1", tmp_path / "hunt")
    state = load_state(folder)
    assert holds(
        json.loads(msgspec.json.encode(state)), json.loads((folder / "hunt.json").read_text())
    )
    assert all(load_replay(seed).pauses for seed in folder.glob("*/seed-*.json"))
    (tmp_path / "job.py").write_text("pass")
    result = run_rankle("hunt", "--resume", folder, "--runs", 1, "--json", "-", cwd=tmp_path)
    report = json.loads(result.stdout)
    assert report["runs"] == state.disturbed.runs + 1
    assert report["findings"][0]["window"][0]["places"][1]["function"] == "connection_to"
