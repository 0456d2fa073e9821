"""The world size is one more than the number of processes."""

import os

import stage
import torch
import torch.distributed as dist

size = int(os.environ["WORLD_SIZE"]) + stage.FAULTY
if stage.FAULTY:
    stage.ready()
dist.init_process_group("gloo", rank=int(os.environ["RANK"]), world_size=size)  # here
for _ in stage.steps():
    dist.all_reduce(torch.ones(8))
