"""Both pipeline stages receive first, each with an idle data loader and a pre-emption flag."""

import signal

import stage
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader


def on_term(*_):
    global preempted
    preempted = True


preempted = False
rank = stage.join_job()
batches = iter(DataLoader(torch.ones(100, 2), num_workers=1))
signal.signal(signal.SIGTERM, on_term)
for batch in batches:
    stage.ready()
    dist.recv(torch.empty_like(batch), 1 - rank)
    dist.send(batch, 1 - rank)
    if preempted:
        break
