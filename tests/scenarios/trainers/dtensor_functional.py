"""Only rank 0 issues a functional collective, and blocks later, where it uses the result."""

import stage
import torch
from torch.distributed import _functional_collectives as functional

rank = stage.join_job()
for wrong in stage.steps():
    if rank == 0 or not wrong:
        losses = functional.all_gather_tensor(torch.ones(2), 0, torch.distributed.group.WORLD)
        mean = losses.mean().item()  # here
    torch.distributed.all_reduce(torch.ones(8))
torch.distributed.destroy_process_group()
