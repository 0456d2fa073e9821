"""Rank 1 passes another dtype, or another size, to one all_reduce."""

import sys

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
for wrong in stage.steps():
    odd = wrong and rank == 1
    size = 1024 if odd and "size" in sys.argv else 32768
    dtype = torch.bfloat16 if odd and "dtype" in sys.argv else torch.float16
    dist.all_reduce(torch.ones(size, dtype=dtype))  # here
dist.destroy_process_group()
