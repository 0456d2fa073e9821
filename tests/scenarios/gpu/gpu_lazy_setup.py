"""Rank 1 is absent when a group is first used, so its peer blocks while NCCL connects."""

import time

import device
import stage
import torch
import torch.distributed as dist

rank = device.join_job()
weights = device.tensor()
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    # The old back end connects in the first call, and the new one as the group is made.
    group = dist.new_group([0, 1])
    dist.broadcast(weights, 0, group=group)
    torch.cuda.synchronize()
    dist.destroy_process_group(group)
device.leave_job()
