"""Saved snapshots keep their reports. `RANKLE_UPDATE_GOLDEN=1` rewrites those that differ.

A report changes only in a commit that says why. New fields of the JSON are no change.
"""

import io
import json
import os
from functools import cache
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from old_files import holds

import rankle
from rankle.analysis.diagnose import codes
from rankle.analysis.findings.fault import Words
from rankle.analysis.pictures import pictures_of
from rankle.render.terminal import write_report
from rankle.reruns.signatures import signature

CASES = sorted(Path(__file__).parent.glob("cases/*/*.rankle"))
load = cache(rankle.load)


def name_of(case):
    return f"{case.parent.name}/{case.stem}"


def as_saved(report):
    text = io.StringIO()
    write_report(report, text)
    plain = json.loads(msgspec.json.encode(report))
    # Frames are only copied from the snapshot.
    plain["stacks"] = [f"{stack.who} {stack.doing}" for stack in report.stacks]
    return {"text": text.getvalue().splitlines(), "report": plain}


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_report_is_as_saved(case):
    report, file = rankle.diagnose(load(case)), case.with_suffix(".json")
    now, saved = as_saved(report), json.loads(file.read_text()) if file.exists() else None
    if os.environ.get("RANKLE_UPDATE_GOLDEN") and not holds(now, saved):
        file.write_text(json.dumps(now, indent=1, ensure_ascii=False) + "\n")
    elif not holds(now, saved):
        assert now == saved
    pictures = pictures_of(load(case), report)
    assert pictures.false_alarms.keys() == {finding.code for finding in report.findings}


def test_every_code_has_a_case():
    reports = (json.loads(case.with_suffix(".json").read_text())["report"] for case in CASES)
    assert {each["code"] for report in reports for each in report["findings"]} == codes().keys()


def test_no_answer_depends_on_the_words():
    def answers(snapshot):
        report = rankle.diagnose(snapshot)
        return report.verdict, [
            (f.code, f.certainty, f.culprit_ranks, f.permanent, f.places, signature(snapshot, f))
            for f in report.findings
        ]

    def scrambled(words, *_, **__):
        object.__setattr__(words, "headline", "x")
        object.__setattr__(words, "help", "y")

    snapshots = list(map(load, CASES))
    expected = list(map(answers, snapshots))
    with mock.patch.object(Words, "__init__", scrambled):
        assert list(map(answers, snapshots)) == expected
        assert rankle.diagnose(snapshots[0]).summary == "x"
