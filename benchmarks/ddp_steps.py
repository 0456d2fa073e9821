"""DDP training for some seconds, which prints its mean step time in milliseconds."""

import statistics
import sys
import time

import torch
import torch.distributed as dist

seconds = float(sys.argv[1])
dist.init_process_group("gloo")
layers = [torch.nn.Linear(512, 512) for _ in range(4)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
batch = torch.randn(64, 512)


def block():
    began = time.perf_counter()
    for _ in range(20):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return (time.perf_counter() - began) * 50


block()
open("ready", "w").close()
times, end = [], time.monotonic() + seconds
while dist.all_reduce(go_on := torch.tensor([float(time.monotonic() < end)])) or go_on >= 1:
    times.append(block())
if dist.get_rank() == 0:
    print("step", statistics.mean(times))
