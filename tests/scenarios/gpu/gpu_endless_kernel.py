"""Every rank issues the all_reduce, but on rank 1 the kernel before it never ends."""

import device
import stage
import torch.distributed as dist

rank = device.join_job()
loss = device.tensor(1)
for wrong in stage.steps():
    device.compute(device.FOR_EVER if wrong and rank == 1 else 0.01)
    dist.all_reduce(loss)  # here
    loss.item()
device.leave_job()
