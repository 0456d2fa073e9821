"""Rank 1 polls for a file while the others wait for a tensor that they submitted earlier."""

import os
import time

import horovod.torch as hvd
import stage
import torch

hvd.init()
tensors = {"weights": torch.ones(8), "bias": torch.ones(2)}
for wrong in stage.steps():
    while wrong and hvd.rank() == 1 and not os.path.exists(stage.path("shard")):
        time.sleep(600)  # here
    handles = [hvd.allreduce_async_(tensor, name=name) for name, tensor in tensors.items()]
    for handle in reversed(handles):
        hvd.synchronize(handle)
