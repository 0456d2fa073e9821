"""Healthy: each stage receives, computes and sends, forwards and then backwards."""

import device
import stage
import torch.distributed as dist

rank, ranks = device.join_job(), dist.get_world_size()
hidden, loss = device.tensor(), device.tensor(1)
for _ in stage.steps():
    for direction in (1, 1, -1, -1):
        if 0 <= rank - direction < ranks:
            dist.recv(hidden, rank - direction)
        device.compute(0.03)
        if 0 <= rank + direction < ranks:
            dist.send(hidden, rank + direction)
    dist.all_reduce(loss)
    loss.item()
device.leave_job()
