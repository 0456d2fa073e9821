"""Rank 2 skips an all_reduce, so its broadcast meets the others' all_reduce."""

import device
import stage
import torch
import torch.distributed as dist

rank = device.join_job()
loss, weights = device.tensor(), device.tensor()
for wrong in stage.steps():
    if not (wrong and rank == 2):
        dist.all_reduce(loss)
    dist.broadcast(weights, 0)  # here
    torch.cuda.synchronize()
device.leave_job()
