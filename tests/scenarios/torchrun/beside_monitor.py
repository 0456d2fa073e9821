"""Training runs in a thread, and rank 1's sleeps, while a monitor keeps reducing."""

import threading
import time

import stage
import torch
import torch.distributed as dist


def monitor(group):
    while True:
        dist.all_reduce(torch.ones(1), group=group)
        time.sleep(0.1)


def train():
    for wrong in stage.steps():
        if wrong and rank == 1:
            time.sleep(3600)  # here
        dist.all_reduce(torch.ones(8))


rank = stage.join_job()
threading.Thread(target=monitor, args=(dist.new_group(),), daemon=True).start()
trainer = threading.Thread(target=train, name="trainer")
trainer.start()
while trainer.is_alive():
    time.sleep(0.2)
