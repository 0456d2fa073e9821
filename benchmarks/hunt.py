"""How much sooner a hunt finds each race than a plain loop does, and what a passing run costs."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measure import jobs
from races import RACES

HANG_SECONDS = 1.0
SEEDS = range(1, 6)


def hunt(folder, command, *options):
    arguments = [*jobs.RANKLE, "hunt", "--json", "-", *map(str, options), "--", *command]
    return json.loads(subprocess.run(arguments, cwd=folder, stdout=subprocess.PIPE).stdout)


def plain_loop(command, seconds):
    """Runs, failures, and the seconds of the runs that passed. A hang costs it one second."""
    runs, passing, end = 0, [], time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        runs += 1
        limited = ["timeout", str(HANG_SECONDS), *command]
        if subprocess.run(limited, stderr=subprocess.DEVNULL).returncode == 0:
            passing.append(time.monotonic() - began)
    return runs, runs - len(passing), statistics.mean(passing)


def first_failure(folder, command, seed):
    """From starting the `rankle` command to its exit."""
    began = time.monotonic()
    hunt(folder, command, "--until-failure", "--no-narrow", "--seconds", 60, "--seed", seed)
    return time.monotonic() - began


def measure(race, folder, arguments):
    command = race.command(folder)
    runs, failures, _ = plain_loop(command, arguments.plain_seconds)
    plain = f"{arguments.plain_seconds / failures:.0f} s" if failures else None
    first = statistics.median(first_failure(folder, command, seed) for seed in SEEDS)
    reports = [hunt(folder, command, "--runs", arguments.runs, "--seed", seed) for seed in SEEDS]
    counts = [report["failures"] for report in reports]
    windows = sum(any(map(race.has_window_in, report["findings"][:1])) for report in reports)
    fixed = [*command, "healthy"]
    # Timed on both sides of the hunt, since a host's speed drifts.
    before = plain_loop(fixed, 5)[2]
    twin = hunt(folder, fixed, "--runs", arguments.twin_runs, "--seed", 1)
    twin_seconds = (before + plain_loop(fixed, 5)[2]) / 2
    return (
        f"`{race.source}`",
        f"{failures} of {runs}",
        f"{sum(counts) / len(counts) / arguments.runs:.0%} ({min(counts)} to {max(counts)})",
        plain or f"over {arguments.plain_seconds:.0f} s",
        f"{first:.1f} s",
        f"{windows} of {len(reports)}",
        f"{twin['failures']} of {twin['runs']}",
        f"{twin['passing_run_seconds'] / twin_seconds:.2f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain-seconds", type=float, default=30)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--twin-runs", type=int, default=200)
    arguments = parser.parse_args()
    print(
        "| Program | Plain failures | Hunted failures | First failure, plain | First failure, hunt "
        "| Right window | Twin's failures | Passing run, to plain |\n" + "|---" * 8 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for race in RACES:
            print("|", " | ".join(measure(race, Path(folder), arguments)), "|", flush=True)


if __name__ == "__main__":
    main()
