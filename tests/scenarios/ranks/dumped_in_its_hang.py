"""Rank 2 broadcasts where the others reduce. Each rank dumps its recorder once it is stuck."""

import os
import threading
import time

import stage
import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d


def dump_when_stuck():
    while b'"collective_seq_id":2' not in c10d._dump_fr_trace_json():
        time.sleep(0.01)
    with open(stage.path(f"draft_{rank}"), "wb") as file:
        file.write(c10d._dump_fr_trace())
    os.rename(file.name, stage.path(f"trace_{rank}"))
    stage.ready()


rank = stage.join_job()
dist.all_reduce(torch.ones(8))
threading.Thread(target=dump_when_stuck).start()
if rank == 2:
    dist.broadcast(torch.ones(8), src=0)
else:
    dist.all_reduce(torch.ones(8))
