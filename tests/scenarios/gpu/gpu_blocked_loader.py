"""Rank 1 waits for its data; its peer blocks later, in a copy to the host."""

import os

import device
import stage
import torch.distributed as dist

rank = device.join_job()
shard, loss = stage.path("shard-7.bin"), device.tensor()
for wrong in stage.steps():
    if wrong and rank == 1:
        os.mkfifo(shard)
        os.open(shard, os.O_RDONLY)  # here
    dist.all_reduce(loss)
    loss.cpu()
device.leave_job()
