"""Dumps every rank's recorder three times: all is well, rank 1 is late, rank 1 calls another."""

import os
import time

import stage
import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d


def dump(name):
    for folder, data in (("pickle", c10d._dump_fr_trace()), ("json", c10d._dump_fr_trace_json())):
        os.makedirs(stage.path(f"{name}-{folder}"), exist_ok=True)
        with open(stage.path(f"{name}-{folder}/trace_{rank}"), "wb") as file:
            file.write(data)


def settle():
    """A call is retired by another thread, a moment after it returns."""
    while b'"retired":false' in c10d._dump_fr_trace_json():
        time.sleep(0.01)


rank = stage.join_job()
pair = dist.new_group([0, 2])
control = dist.distributed_c10d._get_default_store()
for _ in range(3):
    dist.all_reduce(torch.ones(8))
    if rank != 1:
        dist.all_reduce(torch.ones(2, dtype=torch.bfloat16), group=pair)
settle()
dump("finished")
if rank != 1:
    dist.all_reduce(torch.ones(8), async_op=True)  # here
dump("absent")
control.set(f"dumped {rank}", "")
control.wait([f"dumped {other}" for other in range(3)])
if rank == 1:
    dist.barrier(async_op=True)
dump("mismatch")
stage.ready()
time.sleep(600)
