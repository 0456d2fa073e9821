"""Correct code that deadlocks Horovod 0.23.0 on the GIL.

Rank 1 throws its tensors away. If Horovod's thread is the last to let go of one, it needs the GIL
to free it, and by then the main thread may be spinning on its next handle with the GIL held.
"""

import os
import time

import horovod.torch as hvd
import stage
import torch

WIDTH = int(os.environ.get("TENSORS", 1000))
LAG = float(os.environ.get("LAG", 0))

hvd.init()
drops = stage.FAULTY and os.environ.get("DROPPER", str(hvd.rank())) == str(hvd.rank())
history = []


def reduce(tensors):
    if not drops:
        history.append(tensors)
        time.sleep(LAG)
    hvd.grouped_allreduce_(tensors, op=hvd.Sum)  # here


for _ in range(int(os.environ.get("SCENARIO_STEPS", 300))):
    reduce([torch.ones(8) for _ in range(WIDTH)])
    reduce([torch.ones(1)])
