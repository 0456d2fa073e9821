"""Rank 1 sleeps; its peer queues so many calls that the stuck one has left the recorder's ring."""

import os
import time

import device
import stage
import torch
import torch.distributed as dist

os.environ["TORCH_FR_BUFFER_SIZE"] = "8"
rank = device.join_job()
gradient = device.tensor()
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    for _ in range(20):
        dist.all_reduce(gradient)
    torch.cuda.synchronize()
device.leave_job()
