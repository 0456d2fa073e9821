"""Hunts that an earlier release saved still go on. The fixtures never change."""

import json
import shutil

import msgspec
import pytest
from jobs import run_rankle
from old_files import FORMATS, holds

from rankle.hunt.state import load_replay, load_state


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


@pytest.mark.real
def test_group_that_was_named_by_its_headline_takes_failures_of_its_code(tmp_path):
    folder = shutil.copytree(FORMATS / "hunt-1-headline", tmp_path / "hunt")
    [old] = load_state(folder).groups
    assert old.signature == "rank-asleep rank N is asleep, for at most N min more"
    assert not any(map(old.takes, (None, "crash", "rank-asleep job.py:step")))
    (tmp_path / "ran").touch()
    options = ("--runs", 1, "--timeout", 1, "--no-narrow")
    assert run_rankle("hunt", "--resume", folder, *options, cwd=tmp_path).returncode == 1
    state = load_state(folder)
    assert state.format == 1
    assert [(group.signature, group.count) for group in state.groups] == [(old.signature, 2)]
    assert {lead.signature for lead in state.search.leads} == {old.signature}


def test_group_with_a_place_takes_no_bare_code():
    [group] = load_state(FORMATS / "hunt-1").groups
    assert group.takes(group.signature)
    assert not group.takes(group.finding.code)
