"""Healthy: captured calls are counted and not recorded, and only two of three ranks send."""

import device
import stage
import torch
import torch.distributed as dist

rank = device.join_job()
gradient, graph = device.tensor(), torch.cuda.CUDAGraph()
dist.all_reduce(gradient)
with torch.cuda.graph(graph):
    dist.all_reduce(gradient)
    dist.all_reduce(gradient)
for _ in stage.steps():
    graph.replay()
    if rank == 0:
        dist.send(gradient, 1)
    elif rank == 1:
        dist.recv(gradient, 0)
    device.compute(0.2)
    dist.broadcast(gradient, 0)
    dist.all_reduce(gradient)
    torch.cuda.synchronize()
device.leave_job()
