"""Ranks save in a pool's thread, on a group of its own. Rank 0 saves once more, and waits."""

from concurrent.futures import ThreadPoolExecutor

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
savers, pool = dist.new_group(), ThreadPoolExecutor(1)


def save():
    dist.barrier(savers)  # here


for wrong in stage.steps():
    pool.submit(save).result()
    if wrong and rank == 0:
        pool.submit(save).result()  # here
    dist.all_reduce(torch.ones(1))  # here
