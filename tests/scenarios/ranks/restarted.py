"""The first attempt raises; the second deadlocks, or with `healthy` finishes."""

import os

import stage
import torch
import torch.distributed as dist

attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
rank = stage.told_rank()
dist.init_process_group("gloo", "file://" + stage.path("store" + attempt), rank=rank, world_size=2)
dist.barrier()
if attempt == "0" and rank == 0:
    raise OSError("first attempt")
if stage.FAULTY:
    dist.recv(torch.ones(1), src=1 - rank)  # here
dist.barrier()
