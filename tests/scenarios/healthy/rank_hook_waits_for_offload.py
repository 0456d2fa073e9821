"""Rank 1's backward hook wants a buffer that it took itself. An offloader's SIGCHLD frees it."""

import signal
import subprocess
import threading

import stage
import torch
import torch.distributed as dist


def reuse_buffer(gradient):
    with buffer:
        return gradient


rank = stage.join_job()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
buffer = threading.Lock()
loss = model(torch.ones(1, 2)).sum()
loss.register_hook(reuse_buffer)
seconds = stage.spell()
if rank == 1:
    buffer.acquire()
    signal.signal(signal.SIGCHLD, lambda *_: buffer.locked() and buffer.release())
    offloader = subprocess.Popen(["sleep", str(seconds)])
loss.backward()
dist.barrier()
dist.destroy_process_group()
