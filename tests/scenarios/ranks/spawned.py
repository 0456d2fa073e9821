"""Ranks from torch.multiprocessing.spawn, of which rank 1 never joins."""

import time

import stage
import torch
import torch.distributed as dist


def train(index, size):
    if stage.FAULTY:
        stage.ready()
        if index == 1:
            time.sleep(3600)  # here
    store = "file://" + stage.path("store")
    dist.init_process_group("gloo", init_method=store, rank=index, world_size=size)
    for _ in stage.steps():
        dist.all_reduce(torch.ones(8))


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, args=(3,), nprocs=3)
