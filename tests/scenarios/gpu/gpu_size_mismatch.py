"""Rank 1 reduces a longer tensor than the others."""

import device
import stage
import torch.distributed as dist

rank = device.join_job()
for wrong in stage.steps():
    counts = device.tensor(16 if wrong and rank == 1 else 8)
    dist.all_reduce(counts)  # here
    counts.sum().item()
device.leave_job()
