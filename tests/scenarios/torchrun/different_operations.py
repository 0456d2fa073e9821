"""One rank broadcasts where the others reduce."""

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
for wrong in stage.steps():
    if wrong and rank == 2:
        dist.broadcast(torch.ones(8), src=0)  # here
    else:
        dist.all_reduce(torch.ones(8))
