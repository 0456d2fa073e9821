"""Healthy: two ranks of three exchange a batch, whose entry repeats a collective's number."""

import device
import stage
import torch
import torch.distributed as dist

rank = device.join_job()
sent, received = device.tensor(), device.tensor()
for _ in stage.steps():
    dist.all_reduce(sent)
    dist.all_reduce(sent)
    if rank < 2:
        batch = [dist.P2POp(dist.isend, sent, 1 - rank), dist.P2POp(dist.irecv, received, 1 - rank)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
    device.compute(0.2)
    torch.cuda.synchronize()
device.leave_job()
