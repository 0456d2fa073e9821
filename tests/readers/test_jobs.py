"""Files of several jobs, and several runs in one file."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import run_rankle
from logs import CRASH, answer, explain, joins, loses, raises, steps, times_out, torchrun_says

import rankle
from rankle.analysis.pictures import pictures_of
from rankle.render.page import to_html

ECC = [*joins(0, "n1", 2), *joins(1, "n2", 2)]
ECC += raises(1, "RuntimeError: CUDA error: uncorrectable ECC error encountered")


def hung(day="2026-03-02", **more):
    timed_out = raises(0, "RuntimeError: Timed out waiting 1800000ms for recv operation")
    return [*steps(day=day), *timed_out, *torchrun_says({0: 1}, day=day, **more)]


@pytest.mark.parametrize(
    "files",
    [
        {"slurm-7.out": hung(), "slurm-8.out": CRASH},
        {"a.log": hung("2026-01-05"), "b.log": CRASH},
        {"a.log": hung(first_pid=900), "b.log": CRASH},
        {"a.log": [*hung(), *loses(0), *raises(2, "KeyError: 7")]},
        {"a.log": [*hung(), "W0302 Setting OMP_NUM_THREADS environment variable", *CRASH]},
    ],
    ids=["by id", "by date", "by pids", "by a rank that raises again", "by a banner"],
)
def test_a_time_out_is_no_consequence_of_another_jobs_bug(tmp_path, files):
    report = explain(tmp_path, files=files)
    assert [each.code for each in report.findings] == ["uncaught-exception", "timed-out"]
    assert "Timed out" not in str(report.findings[0].evidence)
    assert [job.name for job in report.jobs] == [each.job for each in report.findings]


def test_the_files_of_one_job_stay_together(tmp_path):
    files = {"n1.log": [*steps(), *times_out(0)], "n2.log": [*steps(), *raises(1, "KeyError: 7")]}
    report = explain(tmp_path, files=files)
    assert (answer(report), report.jobs) == (([1], "code", []), ())


def test_a_requeued_job_is_judged_by_its_last_run(tmp_path):
    ended = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-02T08:00:00 DUE TO PREEMPTION"
    report = explain(tmp_path, [ended, *CRASH])
    assert answer(report) == ([2], "code", [])
    assert [job.action for job in report.jobs] == ["fix", "retry"]


def test_jobs_are_saved_and_drawn(tmp_path):
    report = explain(tmp_path / "logs", files={"slurm-7.out": hung(), "slurm-8.out": CRASH})
    rankle.save(snapshot := rankle.load(tmp_path / "logs"), tmp_path / "saved")
    assert rankle.diagnose(rankle.load(tmp_path / "saved")) == report
    page = to_html(report, pictures_of(snapshot, report)).decode()
    assert re.search(r'class="first-cause".*KeyError', page)
    assert "slurm-7.out" in page


@pytest.mark.real
def test_one_line_for_each_job_and_the_hosts_that_recur(tmp_path):
    explain(tmp_path, files={"mon.log": ECC, "tue/out": ECC, "wed.log": raises(0, "KeyError: 7")})
    lines = run_rankle("explain", "--each", tmp_path).stdout.splitlines()
    listing = lines[lines.index("3 jobs or runs, by cause:") + 1 :]
    assert [re.sub(r".*/(\w+)[./].*?: rank.*", r"\1", x) for x in listing[:5]] == [
        "  hardware-fault ECC (blame: hardware; action: exclude)",
        "tue",
        "mon",
        "  uncaught-exception KeyError in collate (blame: code; action: fix)",
        "wed",
    ]
    assert listing[5].startswith("host: n2 turns up in 2 failures")


@pytest.mark.real
@pytest.mark.parametrize(
    ("log", "commands"),
    [(ECC, ["update JobId=7 ExcNodeList=n9,n2", "requeue 7"]), (CRASH, [])],
    ids=["a bad node", "a bug"],
)
def test_the_manuals_batch_script(tmp_path, log, commands):
    manual = (Path(__file__).parents[2] / "docs/machines.md").read_text()
    [script] = re.findall(r"```sh\n(#!/bin/bash.*?)```", manual, re.S)
    stand_ins = {
        "srun": f"cat {tmp_path}/said; exit 1",
        "scontrol": f'[ $1 = show ] && echo " ExcNodeList=n9" || echo "$@" >> {tmp_path}/asked',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "said").write_text("\n".join([*log, ""]))
    (tmp_path / "asked").touch()
    path = f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "SLURM_JOB_ID": "7"}
    result = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=variables, check=False)
    assert sorted((tmp_path / "asked").read_text().splitlines()) == sorted(commands)
    assert result.returncode == 1
    assert json.loads(next(tmp_path.glob("*.json")).read_text())["verdict"] == "failure"
