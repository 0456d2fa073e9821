"""Ranks 0 and 1 each wait for an irecv before they send; rank 2 waits for rank 1."""

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
for wrong in stage.steps():
    request = dist.irecv(torch.ones(8), src=(1, 0, 1)[rank], tag=5)
    if wrong:
        request.wait()  # here
    for peer in ([1], [0, 2], [])[rank]:
        dist.send(torch.ones(8), dst=peer, tag=5)
    request.wait()
