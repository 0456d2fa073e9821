"""Ranks 0 and 1 both receive before they send; rank 2 is a bystander."""

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
data = torch.ones(8)
for wrong in stage.steps():
    if rank == 0 or (rank == 1 and wrong):
        dist.recv(data, src=1 - rank)  # here
        dist.send(data, dst=1 - rank)
    elif rank == 1:
        dist.send(data, dst=0)
        dist.recv(data, src=0)
    dist.barrier()
