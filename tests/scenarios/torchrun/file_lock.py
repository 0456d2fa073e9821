"""Rank 0 holds a file lock across a barrier that rank 1 needs the lock to reach."""

import fcntl

import stage
import torch.distributed as dist

rank = stage.join_job()
for wrong in stage.steps():
    with open(stage.path("cache.lock"), "w") as lock:
        if rank == 0:
            fcntl.flock(lock, fcntl.LOCK_EX)
        dist.barrier()
        if rank == 0 and not wrong:
            fcntl.flock(lock, fcntl.LOCK_UN)
        if rank == 1:
            fcntl.flock(lock, fcntl.LOCK_EX)
            fcntl.flock(lock, fcntl.LOCK_UN)
        dist.barrier()  # here
