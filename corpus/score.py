"""Runs the corpus and prints its scores. Exits with 1 unless every answer is right."""

import argparse
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.extend(str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/support"))
import jobs
from trial import built, diagnose, is_false_alarm

# A race takes a hunt, which is for the tests and for benchmarks/hunt.py.
SUITES = sorted({path.parent.name for path in jobs.SCENARIOS.glob("*/cases.py")} - {"racy"})
COLUMNS = (("Right culprit", "faults"), ("Right cause", "faults"), ("False alarms", "healthy"))


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/corpus", description=__doc__)
    parser.add_argument("words", nargs="*", help="only cases whose suite/name holds one of these")
    parser.add_argument("--ci", action="store_true", help="only the cases that CI runs")
    parser.add_argument("--build", action="store_true", help="only build their environments")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="run each N times")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="run N at once")
    return parser.parse_args()


def chosen_trials(arguments):
    for suite in SUITES:
        for case in importlib.import_module(f"scenarios.{suite}.cases").CASES:
            named = any(word in f"{suite}/{case.name}" for word in arguments.words or [""])
            if named and (case.in_ci or not arguments.ci):
                twins = (False, True) if case.twin_verdicts and case.code else (False,)
                yield from [(suite, case, healthy) for healthy in twins] * arguments.repeat


def score(suite, case, healthy):
    """The folder of a wrong answer is kept, with the job's log and the report."""
    folder, began = Path(tempfile.mkdtemp(prefix="rankle-corpus-")), time.monotonic()
    is_sound = healthy or case.code is None
    points = Counter({"healthy" if is_sound else "faults": 1})
    try:
        report = diagnose(case, folder, healthy=healthy)
        is_accused = is_sound and is_false_alarm(case, report, folder)
    except (AssertionError, subprocess.SubprocessError) as error:
        said, right = f"could not be run: {str(error)[-300:]}", False
        points["not run"] = 1
    else:
        said = f"{report.verdict.value}: {report.summary}"
        if is_sound:
            points["False alarms"], right = is_accused, not is_accused
        else:
            # The report may come before every rank that will wait has begun to.
            mistakes = case.mistakes(report) - {"waiting"}
            points["Right culprit"] = "culprits" not in mistakes
            points["Right cause"] = mistakes <= {"culprits"}
            right = not mistakes
    points["wrong"] = not right
    name = f"{suite}/{case.name}" + " (healthy twin)" * healthy
    mark = "right" if right else f"WRONG (see {folder})"
    print(f"{mark} {name}, {time.monotonic() - began:.0f} s: {said}", file=sys.stderr, flush=True)
    if right:
        shutil.rmtree(folder)
    return suite, points


def print_table(scores):
    print("| Suite |", " | ".join(title for title, _ in COLUMNS), "|")
    print("|---" * (len(COLUMNS) + 1) + "|")
    for suite, points in scores.items():
        cells = (f"{int(points[title])} of {points[total]}" for title, total in COLUMNS)
        print(f"| {suite} |", " | ".join(cells), "|")
    if not_run := scores["all"]["not run"]:
        print(f"\n{not_run} could not be run.")


def main():
    arguments = parse_arguments()
    trials = list(chosen_trials(arguments))
    if not trials:
        sys.exit(f"no case has such a name; the suites are {', '.join(SUITES)}")
    try:
        for environment in sorted({case.environment for _, case, _ in trials} - {None}):
            built(environment)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    if arguments.build:
        return
    scores = {suite: Counter() for suite, _, _ in trials} | {"all": Counter()}
    with tempfile.TemporaryDirectory() as native, ThreadPoolExecutor(arguments.jobs) as pool:
        os.environ["SCENARIO_LIBRARY"] = str(jobs.build_native_library(native))
        for suite, points in pool.map(score, *zip(*trials, strict=True)):
            scores[suite].update(points)
            scores["all"].update(points)
    print_table(scores)
    sys.exit(bool(scores["all"]["wrong"]))


if __name__ == "__main__":
    main()
