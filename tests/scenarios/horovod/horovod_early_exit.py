"""Rank 1 stops early, by a test of its own loss."""

import horovod.torch as hvd
import stage
import torch

hvd.init()
gradient = torch.ones(8)
for wrong in stage.steps():
    if wrong and hvd.rank() == 1:
        break
    hvd.allreduce_(gradient, name="gradient")
