"""Rank 1 sleeps instead of reducing; its peers run on, and block later in `item`."""

import time

import device
import stage
import torch.distributed as dist

rank = device.join_job()
loss = device.tensor(1)
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    dist.all_reduce(loss)
    loss.item()
device.leave_job()
