"""Collectives whose arguments may differ between ranks, and a group made twice."""

import stage
import torch
import torch.distributed as dist

for attempt in range(2):
    store = dist.FileStore(stage.path(f"store{attempt}"), 2)
    dist.init_process_group("gloo", store=store, rank=stage.told_rank(), world_size=2)
    rank = dist.get_rank()
    dist.all_reduce(torch.ones(4 + attempt))
    outgoing, incoming = [rank + 1] * 2, [1, 2]
    dist.all_to_all_single(torch.ones(3), torch.ones(sum(outgoing)), incoming, outgoing)
    dist.scatter(torch.ones(2), [torch.ones(2)] * 2 if rank == 0 else None)
    dist.gather(torch.ones(2), [torch.ones(2), torch.ones(2)] if rank == 0 else None)
    dist.all_gather_object([None, None], "x" * 100 * rank)
    dist.all_reduce(torch.eye(3)[rank:].repeat(3, 1)[:3].to_sparse())
    dist.destroy_process_group()
