"""Both ranks receive before they send. Every call returns, and neither stream moves."""

import device
import stage
import torch
import torch.distributed as dist

rank = device.join_job()
sent, received = device.tensor(), device.tensor()
for wrong in stage.steps():
    sends_first = rank == 0 and not wrong
    if sends_first:
        dist.send(sent, 1 - rank)
    dist.recv(received, 1 - rank)  # here
    if not sends_first:
        dist.send(sent, 1 - rank)
    torch.cuda.synchronize()
device.leave_job()
