"""Two forked ranks live for one collective, to which they pass different dtypes."""

import multiprocessing

import stage
import torch
import torch.distributed as dist


def work(rank):
    dist.init_process_group("gloo", "file://" + stage.path("store"), rank=rank, world_size=2)
    dtype = torch.bfloat16 if rank and stage.FAULTY else torch.float16
    dist.all_reduce(torch.ones(8, dtype=dtype))  # here


for rank in range(2):
    multiprocessing.get_context("fork").Process(target=work, args=(rank,)).start()
