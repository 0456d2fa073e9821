"""Rank 1 sleeps; its peer blocks as it frees memory, with an all_reduce still queued."""

import time

import device
import stage
import torch
import torch.distributed as dist

rank = device.join_job()
gradient = device.tensor()
for wrong in stage.steps():
    device.tensor(1 << 23)
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    dist.all_reduce(gradient)
    torch.cuda.empty_cache()
device.leave_job()
