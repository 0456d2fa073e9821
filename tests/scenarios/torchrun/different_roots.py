"""One rank names another root for a broadcast."""

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
for wrong in stage.steps():
    dist.broadcast(torch.ones(8), src=(0 if rank == 1 else 1) if wrong else 0)  # here
