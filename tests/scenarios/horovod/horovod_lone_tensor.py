"""Rank 2 alone averages a metric."""

import horovod.torch as hvd
import stage
import torch

hvd.init()
gradient, accuracy = torch.ones(8), torch.ones(1)
for wrong in stage.steps():
    if wrong and hvd.rank() == 2:
        hvd.allreduce_(accuracy, name="accuracy")  # here
    hvd.allreduce_(gradient, name="gradient")
