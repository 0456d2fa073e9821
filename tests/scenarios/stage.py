"""What every scenario shares. `SCRIPT healthy` runs a scenario's healthy twin.

A line that a diagnosis must point at ends in `# here`.
"""

import ctypes
import itertools
import os
import sys
import time

FAULTY = "healthy" not in sys.argv
FOLDER = os.environ.get("SCENARIO_FOLDER", ".")


def path(name):
    return os.path.join(FOLDER, name)


def ready():
    """Tells the test that this rank is at the step where the fault, if any, strikes."""
    with open(path(f"ready.{os.getpid()}"), "w") as note:
        note.write(os.environ.get("RANK", ""))


def steps():
    """Yields whether to go wrong: at the fourth step, in a faulty run."""
    limit = os.environ.get("SCENARIO_STEPS")
    for step in range(int(limit)) if limit else itertools.count():
        if step == 3:
            ready()
        yield FAULTY and step == 3
        time.sleep(0.01)


def join_job():
    import torch.distributed as dist

    dist.init_process_group("gloo")
    return dist.get_rank()


def native(keep_gil=False):
    return (ctypes.PyDLL if keep_gil else ctypes.CDLL)(os.environ["SCENARIO_LIBRARY"])


def told_rank():
    return int(os.environ["RANK"])
