"""Rank 0 alone saves a checkpoint, and saving hides a barrier."""

import stage
import torch
import torch.distributed as dist


def save():
    dist.barrier()  # here


rank = stage.join_job()
for wrong in stage.steps():
    if not stage.FAULTY or (wrong and rank == 0):
        save()
    dist.all_reduce(torch.ones(8))
