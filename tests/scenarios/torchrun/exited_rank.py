"""Rank 1 exits, with status 0, before it joins."""

import os
import sys

import stage
import torch
import torch.distributed as dist

if stage.FAULTY:
    stage.ready()
    if os.environ["RANK"] == "1":
        sys.exit(0)
dist.init_process_group("gloo")  # here
for _ in stage.steps():
    dist.all_reduce(torch.ones(8))
