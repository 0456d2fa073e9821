"""Horovod 0.23.0 tries to fuse a barrier into an allgather that is still in flight."""

import horovod.torch as hvd
import stage
import torch

hvd.init()
history = []
for _ in range(50):
    history.append(torch.arange(4.0) + hvd.rank())
    handle = hvd.allgather_async(history[-1])
    if stage.FAULTY:
        hvd.barrier()  # here
    history.append(hvd.synchronize(handle))
