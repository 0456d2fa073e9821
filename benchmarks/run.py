"""What `rankle run` costs a healthy job, and how soon it reports a deadlock.

Arguments choose among: steps, watcher, detection.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from measure import jobs, spread

import faults  # isort: skip

PAIRS = 8


def training(ranks, seconds):
    return [*jobs.torchrun("", ranks=ranks)[:-1], Path(__file__).parent / "ddp_steps.py", seconds]


def step_time(command):
    with tempfile.TemporaryDirectory() as folder, jobs.Job(command, folder) as job:
        assert job.process.wait() == 0, job.output()
        return float(job.output().split("step ")[1].split()[0])


def steps():
    changes = []
    for pair in range(PAIRS):
        commands = [training(2, 8), jobs.watched(training(2, 8))]
        # Alternating the order cancels a drift in the machine's speed.
        order = (0, 1) if pair % 2 else (1, 0)
        times = dict(sorted((index, step_time(commands[index])) for index in order))
        changes.append(100 * (times[1] / times[0] - 1))
    error = statistics.stdev(changes) / len(changes) ** 0.5
    print(f"steps slower by {statistics.mean(changes):+.2f}%, standard error {error:.2f}%")


def watcher():
    with (
        tempfile.TemporaryDirectory() as folder,
        jobs.Job(jobs.watched(training(8, 600)), folder) as job,
    ):
        jobs.wait_until((job.folder / "ready").exists, "training to start")
        wrapper = psutil.Process(job.pid)
        ours = [wrapper, *wrapper.children()]
        before, began = sum(sum(p.cpu_times()[:2]) for p in ours), time.monotonic()
        time.sleep(45)
        used = sum(sum(p.cpu_times()[:2]) for p in ours) - before
        memory = sorted(process.memory_info().rss / 2**20 for process in ours)
        print(f"{100 * used / (time.monotonic() - began):.2f}% of a core")
        print(f"watcher {memory[-1]:.0f} MB; all of Rankle's processes {sum(memory):.0f} MB")


def detection():
    delays = []
    for fault in faults.DEADLOCKS:
        command = jobs.watched(jobs.torchrun(fault.script, ranks=fault.ranks))
        with tempfile.TemporaryDirectory() as folder, jobs.Job(command, folder) as job:
            assert job.finish()[0] == 124
            last_progress = max(note.stat().st_mtime for note in job.folder.glob("ready.*"))
            delays.append(time.time() - last_progress)
    print(f"seconds from the last progress to exit, over {len(delays)} faults: {spread(delays)}")


with tempfile.TemporaryDirectory() as scratch:
    os.environ["SCENARIO_LIBRARY"] = str(jobs.build_native_library(scratch))
    for name in sys.argv[1:] or ("steps", "watcher", "detection"):
        {"steps": steps, "watcher": watcher, "detection": detection}[name]()
