"""Rank 1 tries a collective on a group with a time-out of more than 30 s, and does without it."""

from datetime import timedelta

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
optional = dist.new_group(timeout=timedelta(seconds=stage.spell() + 20))
if rank == 1:
    try:
        dist.broadcast(torch.ones(2), 0, optional)
    except RuntimeError:
        print("no news")
dist.all_reduce(torch.ones(2))
