"""Rank 1 fails at the fourth step, in the way that the argument names."""

import atexit
import os
import signal
import sys
import time

import stage
import torch
import torch.distributed as dist


def fail(how):
    if how == "raise":
        raise ValueError("loss is nan")  # here
    if how == "kill":
        time.sleep(2.5), os.kill(os.getpid(), signal.SIGKILL)  # here
    if how == "leave":
        sys.exit(0)
    getattr(stage.native(), how)()  # here


def train(rank):
    for wrong in stage.steps():
        loss = torch.ones(8)
        if wrong and rank == 1 and sys.argv[1] == "nan":
            loss *= torch.nan
        elif wrong and rank == 1:
            fail(sys.argv[1])
        dist.all_reduce(loss)
        if loss.isnan().any():
            atexit.register(time.sleep, 3 * rank)  # The launcher ends those that are slow to exit.
            raise ValueError("the sum is nan")


def spawned(rank):
    dist.init_process_group("gloo", "file://" + stage.path("store"), rank=rank, world_size=2)
    train(rank)


if __name__ == "__main__":
    if "spawn" in sys.argv:
        torch.multiprocessing.spawn(spawned, nprocs=2)
    else:
        train(stage.join_job())
