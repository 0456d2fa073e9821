"""Rank 1 catches an error and waits in a barrier that the others never reach."""

import stage
import torch
import torch.distributed as dist


def load(corrupt):
    if corrupt:
        raise ValueError("bad record 17")  # here
    return torch.ones(8)


rank = stage.join_job()
try:
    for wrong in stage.steps():
        dist.all_reduce(load(wrong and rank == 1))
except ValueError:
    dist.barrier()
