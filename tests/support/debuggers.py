"""Real dumps of live ranks, as a person would take them."""

import shutil
import subprocess
import sys
from pathlib import Path

PY_SPY = [str(Path(sys.executable).parent / "py-spy"), "dump", "--nonblocking", "--pid"]
COMMANDS = {"py-spy": PY_SPY, "py-spy-json": [*PY_SPY[:-1], "--json", "--pid"]}
if shutil.which("gdb"):
    COMMANDS["gdb"] = ["gdb", "-batch", "-nx", "-ex", "thread apply all bt", "-p"]


def dump_ranks(snapshot, folder, *, with_gdb):
    """Yields a folder of rank_N.txt files for each debugger."""
    ranks = [p for p in snapshot.processes if p.role.value == "rank" and p.threads]
    for name, command in COMMANDS.items():
        if name == "gdb" and not with_gdb:
            continue
        (folder / name).mkdir()
        for process in ranks:
            # py-spy gives up if a running thread changes its stack while that is being read.
            for _ in range(10):
                dump = subprocess.run([*command, str(process.pid)], capture_output=True)
                if dump.returncode == 0:
                    break
            (folder / name / f"rank_{process.rank}.txt").write_bytes(dump.stdout)
        yield folder / name
