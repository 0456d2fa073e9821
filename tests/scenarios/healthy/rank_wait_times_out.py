"""Rank 0 waits for an asynchronous collective with a limit of its own, and lets rank 1 go first."""

from datetime import timedelta

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
side, seconds = dist.new_group(), stage.spell()
if rank == 0:
    work = dist.all_reduce(torch.ones(2), group=side, async_op=True)
    try:
        work.wait(timedelta(seconds=seconds))
    except RuntimeError:
        dist.barrier()
    work.wait()
else:
    dist.barrier()
    dist.all_reduce(torch.ones(2), group=side)
