"""Rank 0 alone reduces, and under blocking wait its thread polls for the result."""

import os
import time

import device
import stage
import torch.distributed as dist

os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"
rank = device.join_job()
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    # The old back end does not block in a call without `async_op`.
    dist.all_reduce(device.tensor(), async_op=True).wait()
device.leave_job()
