"""Rank 0 sets a key only after a barrier, and rank 1 reads it before."""

import stage
import torch.distributed as dist

rank = stage.join_job()
store = dist.distributed_c10d._get_default_store()
for step, wrong in enumerate(stage.steps()):
    if rank == 1:
        store.get(f"step {step}")  # here
    elif not wrong:
        store.set(f"step {step}", "")
    dist.barrier()
