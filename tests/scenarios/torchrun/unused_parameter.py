"""On rank 1 a layer goes unused for one step, so its gradients are never reduced."""

import stage
import torch
import torch.distributed as dist


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.extra = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

    def forward(self, batch, skip):
        return self.main(batch) + (0 if skip else self.extra(batch))


rank = stage.join_job()
model = torch.nn.parallel.DistributedDataParallel(Model())
for wrong in stage.steps():
    model(torch.ones(2, 4), wrong and rank == 1).sum().backward()
    dist.barrier()  # here
