"""The recorder is reset at every step, and then rank 2 broadcasts while the others reduce."""

import device
import stage
import torch
import torch.distributed as dist

rank = device.join_job()
gradient = device.tensor()
for wrong in stage.steps():
    device.reset_recorder()
    if wrong and rank == 2:
        dist.broadcast(gradient, 0)  # here
    else:
        dist.all_reduce(gradient)
    torch.cuda.synchronize()
device.leave_job()
