"""Rank 3 sleeps. Its tensor-parallel peer waits for it, and both hold up a data-parallel group."""

import time

import device
import stage
import torch.distributed as dist

rank = device.join_job(bound=True)
tensor_groups = [dist.new_group(ranks, group_desc="tensor") for ranks in ([0, 1], [2, 3])]
data_groups = [dist.new_group(ranks, group_desc="data") for ranks in ([0, 2], [1, 3])]
hidden, gradient = device.tensor(), device.tensor(16)
for wrong in stage.steps():
    if wrong and rank == 3:
        time.sleep(device.FOR_EVER)  # here
    dist.all_reduce(hidden, group=tensor_groups[rank // 2])
    dist.all_reduce(gradient, group=data_groups[rank % 2])
    gradient.sum().item()
device.leave_job()
