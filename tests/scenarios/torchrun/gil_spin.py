"""Rank 1 keeps the GIL in a native spin for a thread that calls into Python."""

import ctypes

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
callback = ctypes.CFUNCTYPE(None)(lambda: None)
for wrong in stage.steps():
    stage.native(keep_gil=wrong and rank == 1).spin_for_worker(callback)  # here
    dist.all_reduce(torch.ones(8))
