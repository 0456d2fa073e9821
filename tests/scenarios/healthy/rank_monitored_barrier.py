"""Rank 0 catches the time-out of a `monitored_barrier` that rank 1 never enters."""

from datetime import timedelta

import stage
import torch.distributed as dist

rank = stage.join_job()
roll_call = dist.new_group()
seconds = stage.spell()
if rank == 0:
    try:
        dist.monitored_barrier(roll_call, timedelta(seconds=seconds))
    except RuntimeError:
        print("rank 1 did not answer")
dist.barrier()
