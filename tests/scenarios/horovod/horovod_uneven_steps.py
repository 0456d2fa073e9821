"""Rank 0 has one batch more. The twin's ranks call `join` when they run out."""

import horovod.torch as hvd
import stage
import torch

hvd.init()
model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
loss = torch.zeros(1)
for wrong in stage.steps():
    for _ in range(2 + (hvd.rank() == 0 and (wrong or not stage.FAULTY))):
        optimizer.zero_grad()
        model(torch.ones(3, 4)).sum().backward()
        optimizer.step()  # here
    if not stage.FAULTY:
        hvd.join()
    hvd.allreduce_(loss, name="loss")
