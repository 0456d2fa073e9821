"""Rank 0 leaves its loop early, destroys the group, and goes on to something long."""

import time

import device
import stage
import torch.distributed as dist

rank = device.join_job()
loss = device.tensor(1)
for wrong in stage.steps():
    if wrong and rank == 0:
        dist.destroy_process_group()
        time.sleep(device.FOR_EVER)  # here
    dist.all_reduce(loss)
    loss.item()
device.leave_job()
