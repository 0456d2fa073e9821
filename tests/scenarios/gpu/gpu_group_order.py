"""Two ranks use two groups in opposite orders."""

import device
import stage
import torch.distributed as dist

rank = device.join_job()
groups = [dist.new_group([0, 1], group_desc=name) for name in ("dense", "experts")]
gradient = device.tensor()
for wrong in stage.steps():
    for group in reversed(groups) if wrong and rank == 1 else groups:
        dist.all_reduce(gradient, group=group)  # here
    gradient.sum().item()
device.leave_job()
