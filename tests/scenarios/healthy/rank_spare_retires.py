"""Both ranks receive from each other. A timer retires the spare, and rank 0 goes on alone."""

import os
import threading

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
dist.barrier()
seconds = stage.spell()
if rank == 1:
    threading.Timer(seconds, os._exit, [0]).start()
try:
    dist.recv(torch.zeros(1), 1 - rank)
except RuntimeError:
    print("the spare has left")
