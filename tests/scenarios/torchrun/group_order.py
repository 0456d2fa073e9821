"""Ranks 0 and 1 use two groups in opposite orders; rank 2 is a bystander."""

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
groups = [dist.new_group([0, 1]), dist.new_group([0, 1])]
for wrong in stage.steps():
    if rank < 2:
        for group in reversed(groups) if wrong and rank == 1 else groups:
            dist.all_reduce(torch.ones(8), group=group)  # here
    dist.barrier()
