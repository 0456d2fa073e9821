"""Every step, rank 1 sleeps for longer than Rankle watches."""

import time

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
for step in range(1000):
    dist.all_reduce(torch.ones(8))
    if step == 1:
        stage.ready()
    if rank == 1:
        time.sleep(5)
