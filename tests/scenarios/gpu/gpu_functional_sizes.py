"""Rank 1 gives a functional all_gather a longer shard than the others."""

import device
import stage
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

rank = device.join_job()
for wrong in stage.steps():
    shard = device.tensor(8 if wrong and rank == 1 else 4)
    whole = functional.all_gather_tensor(shard, 0, dist.group.WORLD)  # here
    whole.sum().item()
device.leave_job()
