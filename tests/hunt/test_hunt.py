"""`rankle hunt` on real racy programs, their fixed twins, and commands that are not racy."""

import json
import shlex
import signal
import subprocess
import sys

import pytest
from jobs import PATIENCE, RANKLE, run_rankle, wait_until
from races import RACES

pytestmark = pytest.mark.real

CRASHES_RARELY = RACES[1]


def hunt(folder, *arguments):
    result = run_rankle("hunt", "--json", "-", *arguments, cwd=folder)
    assert result.returncode != 2, result.stderr
    return result.returncode, json.loads(result.stdout)


def source_of(race):
    return race.source


def hunt_until_a_pause_is_to_blame(folder, race):
    """On a busy host a race can strike by itself, which ends a hunt without its window."""
    command = race.command(folder)
    for seed in range(1, 9):
        options = ("--until-failure", "--seconds", 100, "--seed", seed)
        status, report = hunt(folder, *options, "--", *command)
        assert report["findings"], report["summary"]
        if race.has_window_in(report["findings"][0]):
            break
    return status, report


@pytest.mark.parametrize("race", RACES, ids=source_of)
def test_race_is_found_with_its_window(tmp_path, race):
    status, report = hunt_until_a_pause_is_to_blame(tmp_path, race)
    finding = report["findings"][0]
    assert status == 1
    assert race.is_found_by(finding), finding
    assert race.has_window_in(finding), finding["window"]
    assert sum(each["count"] for each in report["findings"]) == report["failures"]


@pytest.mark.parametrize("race", RACES, ids=source_of)
def test_fixed_twin_is_healthy_with_the_rate_that_is_ruled_out(tmp_path, race):
    status, report = hunt(tmp_path, "--runs", 16, "--", *race.command(tmp_path), "healthy")
    assert (status, report["verdict"], report["runs"], report["failures"]) == (0, "healthy", 16, 0)
    assert "rules out a rate above 17%" in report["summary"]


def test_printed_replay_brings_the_same_failure(tmp_path):
    _, report = hunt_until_a_pause_is_to_blame(tmp_path, CRASHES_RARELY)
    program, verb, *arguments = shlex.split(report["findings"][0]["replay"])
    assert (program, verb) == ("rankle", "hunt")
    _, again = hunt(tmp_path, *arguments)
    assert again["runs"] == 10
    assert again["findings"][0]["signature"] == report["findings"][0]["signature"]


def test_command_that_always_fails_is_reported_as_that(tmp_path):
    status, report = hunt(tmp_path, "--runs", 1000, "--", sys.executable, "-c", "1 / 0")
    assert (status, report["verdict"], report["runs"]) == (1, "failure", 0)
    assert "fails every time" in report["summary"]
    assert "ZeroDivisionError" in report["summary"]
    assert (report["baseline"]["runs"], report["baseline"]["failures"]) == (5, 5)


def test_failures_of_different_kinds_are_groups_of_their_own(tmp_path):
    program = """if True:
        import os, pathlib
        marks = pathlib.Path("marks")
        with marks.open("a") as file:
            file.write(".")
        turn = marks.stat().st_size
        if turn % 3 == 0:
            raise KeyError(f"shard {turn}")
        if turn % 3 == 2:
            os.abort()
    """
    _, report = hunt(tmp_path, "--runs", 6, "--no-narrow", "--", sys.executable, "-c", program)
    groups = {finding["code"]: finding["count"] for finding in report["findings"]}
    assert groups == {"crash": 2, "uncaught-exception": 2}


def test_run_that_never_ends_is_a_stall(tmp_path):
    script = "test -e ran && exec sleep 600; touch ran"
    options = ("--runs", 1, "--timeout", 1, "--no-narrow")
    status, report = hunt(tmp_path, *options, "--", "sh", "-c", script)
    assert (status, report["verdict"], report["failures"]) == (1, "stall", 1)


def test_failure_that_no_pause_brings_again_is_said_to_have_no_window(tmp_path):
    script = "echo >> runs; test $(wc -l < runs) != 2"
    _, report = hunt(tmp_path, "--until-failure", "--", "sh", "-c", script)
    assert report["findings"][0]["window"] == []
    assert any("no window yet" in note for note in report["notes"])


def test_baseline_is_counted_apart(tmp_path):
    _, report = hunt(tmp_path, "--runs", 3, "--baseline", 7, "--", "true")
    assert (report["runs"], report["baseline"]["runs"]) == (3, 7)


def test_static_executable_is_not_called_healthy(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    subprocess.run(["cc", "-static", "-o", "static", "main.c"], cwd=tmp_path, check=True)
    status, report = hunt(tmp_path, "--runs", 2, "--", "./static")
    assert (status, report["verdict"]) == (3, "inconclusive")
    assert "static" in report["gaps"][0]["why"]


def start_endless_hunt(start):
    script = "setsid sleep 600 & echo >> runs; test $(wc -l < runs) != 5 || sleep 600"
    options = ("--runs", 4, "--timeout", 500, "--json", "report.json")
    job = start([*RANKLE, "hunt", *options, "--", "sh", "-c", script])
    runs = job.folder / "runs"
    wait_until(lambda: runs.exists() and len(runs.read_text()) == 5, "the run that hangs")
    return job


def test_ctrl_c_reports_so_far_and_the_hunt_can_be_resumed(start):
    job = start_endless_hunt(start)
    job.process.send_signal(signal.SIGINT)
    assert job.process.wait(PATIENCE) == 0
    assert not job.processes()
    report = json.loads((job.folder / "report.json").read_text())
    assert report["runs"] == 3
    assert "stopped early" in job.output()
    _, resumed = hunt(job.folder, "--resume", report["folder"], "--runs", 2)
    assert (resumed["runs"], resumed["folder"]) == (5, report["folder"])


def test_nothing_outlives_a_hunt_that_is_killed(start):
    job = start_endless_hunt(start)
    job.process.kill()
    wait_until(lambda: not job.processes(), "every process to be gone")


def test_secret_in_the_command_reaches_no_file(tmp_path):
    _, report = hunt(tmp_path, "--runs", 1, "--", "sh", "-c", "exit 3", "--token", "plantedsecret")
    written = [path for path in tmp_path.rglob("*.*") if path.is_file()]
    assert written
    assert not any(b"plantedsecret" in path.read_bytes() for path in written)
    result = run_rankle("hunt", "--resume", report["folder"])
    assert (result.returncode, "give it again" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "give the command"),
        (["--", "no-such-program"], "no-such-program: command not found"),
        (["--runs", "0", "--", "true"], "--runs must be"),
        (["--seconds", "nan", "--", "true"], "--seconds must be"),
        (["--resume", "nowhere"], "cannot read"),
        (["--replay", "junk.json", "--", "true"], "is not a seed"),
        (["--replay", "wild.json", "--", "true"], "out of range"),
        (["--replay", "newer.json", "--", "true"], "update Rankle"),
        (["--folder", "/proc/nowhere", "--", "true"], "/proc/nowhere"),
        (["--html", "nowhere/page.html", "--", "true"], "no folder nowhere"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, arguments, complaint):
    (tmp_path / "junk.json").write_text("{")
    (tmp_path / "wild.json").write_text('{"format": 1, "plan": {"seed": -1}}')
    (tmp_path / "newer.json").write_text('{"format": 99}')
    result = run_rankle("hunt", *arguments, cwd=tmp_path)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert complaint in line
