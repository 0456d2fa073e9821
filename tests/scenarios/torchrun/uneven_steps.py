"""Rank 1 has one batch more than the others."""

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
for wrong in stage.steps():
    for _ in range(3 if wrong and rank == 1 else 2):
        model(torch.ones(2, 4)).sum().backward()  # here
    dist.barrier()
