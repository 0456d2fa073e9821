"""Rank 1 loops on a condition that never changes."""

import stage
import torch
import torch.distributed as dist


def resample(tries):
    while tries != 0:  # here
        tries -= 2  # here


rank = stage.join_job()
for wrong in stage.steps():
    resample(11 if wrong and rank == 1 else 10)
    dist.all_reduce(torch.ones(8))
