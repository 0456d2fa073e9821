"""The communicator of rank 1 reports a failed transfer, in an all_reduce that all issued."""

import device
import stage
import torch.distributed as dist

rank = device.join_job()
loss = device.tensor(1)
for wrong in stage.steps():
    if wrong and rank == 1:
        device.compute(device.FOR_EVER)
    dist.all_reduce(loss)
    if wrong and rank == 1:
        device.fail_communicators(device.REMOTE_ERROR)
    loss.item()
device.leave_job()
