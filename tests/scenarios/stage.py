"""What every scenario shares. `SCRIPT healthy` runs a scenario's healthy twin.

A line that a diagnosis must point at ends in `# here`. Each folder of programs has a link to
this file, so that they run as they are, on any Python from 3.8 on.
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


def spell():
    """For how many seconds a healthy job looks stuck. Also says that this is about to begin."""
    ready()
    return float(os.environ.get("SCENARIO_SECONDS", 20))


def from_outside(act):
    """`SCRIPT outside`, started beside the job, calls `act` with the job's note, after a spell."""
    if "outside" in sys.argv:
        while not os.path.exists(path("note")):
            time.sleep(0.1)
        time.sleep(float(os.environ.get("SCENARIO_SECONDS", 20)))
        with open(path("note")) as note:
            act(note.read())
        sys.exit()


def leave_note(text):
    with open(path("draft"), "w") as draft:
        draft.write(str(text))
    os.rename(path("draft"), path("note"))
    ready()
