"""Rank 0 is in a Gloo barrier, while rank 1 waits for it in an NCCL all_reduce."""

import device
import stage
import torch.distributed as dist

rank = device.join_job()
host_group, loss = dist.new_group(backend="gloo"), device.tensor(1)
for wrong in stage.steps():
    if not (wrong and rank == 0):
        dist.all_reduce(loss)  # here
        loss.item()
    dist.barrier(host_group)  # here
device.leave_job()
