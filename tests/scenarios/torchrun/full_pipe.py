"""Rank 1 waits for a child without reading its output."""

import subprocess

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
for wrong in stage.steps():
    child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
    if wrong and rank == 1:
        child.wait()  # here
    child.communicate()
    dist.all_reduce(torch.ones(8))
