"""Rank 0 alone is in a barrier, which waits for the GPU by itself."""

import time

import device
import stage
import torch.distributed as dist

rank = device.join_job()
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    dist.barrier()
device.leave_job()
