"""Rank 1 waits for a file before it joins."""

import os
import time

import stage
import torch
import torch.distributed as dist

if stage.FAULTY:
    stage.ready()
    while os.environ["RANK"] == "1" and not os.path.exists(stage.path("never")):
        time.sleep(0.5)  # here
stage.join_job()
for _ in stage.steps():
    dist.all_reduce(torch.ones(8))
