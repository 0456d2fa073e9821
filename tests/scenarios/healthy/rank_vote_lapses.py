"""Rank 1 wants a lock inside whose `with` a helper waits for rank 0's timed store wait to lapse."""

import threading
from datetime import timedelta

import stage
import torch
import torch.distributed as dist


def await_plan():
    with state:
        holding.set()
        dist.broadcast(torch.zeros(1), 0, group=control)


rank = stage.join_job()
control = dist.new_group()
state, holding = threading.RLock(), threading.Event()
seconds = stage.spell()
if rank == 0:
    store = dist.FileStore(stage.path("votes"), 2)
    try:
        store.wait(["vote/1"], timedelta(seconds=seconds))
    except RuntimeError:
        print("rank 1 abstains")
    dist.broadcast(torch.ones(1), 0, group=control)
else:
    threading.Thread(target=await_plan).start()
    holding.wait()
    with state:
        dist.FileStore(stage.path("votes"), 2).set("vote/1", "yes")
dist.barrier()
dist.destroy_process_group()
