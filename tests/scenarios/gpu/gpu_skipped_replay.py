"""Rank 1 sleeps instead of replaying a graph that holds a collective, which leaves no entry."""

import time

import device
import stage
import torch
import torch.distributed as dist

rank = device.join_job()
gradient, graph = device.tensor(), torch.cuda.CUDAGraph()
dist.all_reduce(gradient)
with torch.cuda.graph(graph):
    dist.all_reduce(gradient)
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    graph.replay()
    torch.cuda.synchronize()
device.leave_job()
