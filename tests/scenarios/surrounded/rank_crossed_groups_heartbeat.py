"""The ranks reduce on two groups in opposite orders, while each logs a heartbeat."""

import logging
import threading
import time

import stage
import torch
import torch.distributed as dist


def heartbeat():
    while True:
        logging.getLogger("job").warning("rank %d is alive", rank)
        time.sleep(2)


rank = stage.join_job()
groups = [dist.new_group(), dist.new_group()]
threading.Thread(target=heartbeat, daemon=True).start()
stage.ready()
for group in groups if rank == 0 else groups[::-1]:
    dist.all_reduce(torch.ones(4), group=group)
