"""Times a whole verdict on a deadlocked 8-rank job, against pystack and gdb on each rank."""

import os
import tempfile

from measure import jobs, spread, timed, tool

RANKS, ROUNDS = 8, 5


def measure(script, code):
    with (
        tempfile.TemporaryDirectory() as folder,
        jobs.Job(jobs.torchrun(script, ranks=RANKS), folder) as job,
    ):
        pids = job.wait_ready(RANKS)
        job.settle(code)
        backtraces = ["gdb", "-batch", "-ex", "thread apply all bt", "-p"]
        tools = {
            "rankle attach": [[tool("rankle"), "attach", job.pid]],
            "pystack": [[tool("pystack"), "remote", "--native-all", pid] for pid in pids],
            "gdb": [[*backtraces, pid] for pid in pids],
        }
        print(f"{script}: median seconds (range), and peak memory")
        for name, commands in tools.items():
            status = (1,) if name == "rankle attach" else (0,)
            times = 1 if name == "gdb" else ROUNDS
            rounds = [[timed(command, status) for command in commands] for _ in range(times)]
            seconds = [sum(took for took, _ in runs) for runs in rounds]
            memory = max(size for runs in rounds for _, size in runs)
            print(f"  {name:14} {spread(seconds)}  {memory:.0f} MB")


with tempfile.TemporaryDirectory() as scratch:
    os.environ["SCENARIO_LIBRARY"] = str(jobs.build_native_library(scratch))
    measure("extra_collective", "collective-mismatch")
    measure("gil_wait", "gil-deadlock")
