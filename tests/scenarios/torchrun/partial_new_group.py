"""Rank 0 alone calls new_group."""

import stage
import torch.distributed as dist

rank = stage.join_job()
if not stage.FAULTY:
    dist.new_group([0, 1])
for wrong in stage.steps():
    if wrong and rank == 0:
        dist.new_group([0, 1])  # here
    dist.barrier()
