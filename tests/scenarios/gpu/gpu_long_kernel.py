"""Healthy: every rank waits for an all_reduce that is queued behind a long kernel."""

import device
import stage
import torch.distributed as dist

device.join_job()
loss = device.tensor(1)
dist.all_reduce(loss)
device.compute(stage.spell())
dist.all_reduce(loss)
device.leave_job()
