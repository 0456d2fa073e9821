"""Rank 0 works alone for as many seconds as it is told, while the others wait."""

import json
import sys
import time

import stage
import torch.distributed as dist


def tokenize(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        json.dumps(sorted(str(number) for number in range(1000)))


rank = stage.join_job()
stage.ready()
if rank == 0:
    tokenize(float(sys.argv[1]))
dist.barrier()
