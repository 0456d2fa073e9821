"""Rank 1 takes a native mutex with the GIL, while the mutex's owner calls into Python."""

import ctypes

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
callback = ctypes.CFUNCTYPE(None)(lambda: None)
for wrong in stage.steps():
    stage.native(keep_gil=wrong and rank == 1).contend_for_mutex(callback)  # here
    dist.all_reduce(torch.ones(8))
