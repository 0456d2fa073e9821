"""Rank 1 crosses locks with its checkpoint task, while rank 0 waits in a reduction. Pools idle."""

import threading
from concurrent.futures import ThreadPoolExecutor

import stage
import torch
import torch.distributed as dist


def save():
    with disk:
        both.wait()
        with weights:
            pass


rank = stage.join_job()
disk, weights, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
uploads, saver = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
uploads.submit(len, "config").result()
stage.ready()
if rank == 1:
    saver.submit(save)
    with weights:
        both.wait()
        with disk:
            pass
dist.all_reduce(torch.ones(4))
