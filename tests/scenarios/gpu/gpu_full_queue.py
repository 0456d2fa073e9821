"""Rank 1 sleeps; its peer fills the queue behind an all_reduce, and blocks in an addition."""

import time

import device
import stage
import torch.distributed as dist

rank = device.join_job()
gradient = device.tensor()
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    dist.all_reduce(gradient)
    for _ in range(1500):
        gradient.add_(1)
device.leave_job()
