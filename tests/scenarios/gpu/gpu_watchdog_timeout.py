"""Rank 1 sleeps for longer than the group's time-out, and its peer's watchdog ends the job."""

import datetime
import time

import device
import stage
import torch.distributed as dist

rank = device.join_job()
group, loss = dist.new_group(timeout=datetime.timedelta(seconds=5)), device.tensor(1)
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    dist.all_reduce(loss, group=group)
    loss.item()
device.leave_job()
