"""Rank 1 is stopped by a signal."""

import os
import signal

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
for wrong in stage.steps():
    if wrong and rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)  # here
    dist.all_reduce(torch.ones(8))
