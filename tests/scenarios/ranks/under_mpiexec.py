"""Ranks from mpiexec, of which rank 2 calls another collective."""

import os

import stage
import torch
import torch.distributed as dist

rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
store = "file://" + stage.path("store")
dist.init_process_group("gloo", init_method=store, rank=rank, world_size=size)
for wrong in stage.steps():
    if wrong and rank == 2:
        dist.barrier()  # here
    dist.all_reduce(torch.ones(8))
