"""A kernel of rank 1 fails. The error is raised by a later, innocent line."""

import device
import stage
import torch.distributed as dist

rank = device.join_job()
loss = device.tensor(1)
for wrong in stage.steps():
    if wrong and rank == 1:
        device.compute(0.5)
        device.fail(device.DEVICE_SIDE_ASSERT)
    dist.all_reduce(loss)
    loss.item()
device.leave_job()
