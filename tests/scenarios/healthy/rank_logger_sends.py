"""Both ranks receive. Rank 1's metrics thread only logs, but its handler sends to rank 0."""

import logging.handlers
import threading
import time

import stage
import torch
import torch.distributed as dist


class Shipper(logging.handlers.BufferingHandler):
    def flush(self):
        if len(self.buffer) == self.capacity:
            self.buffer.clear()
            dist.send(torch.ones(1), 0)


def metrics(pause):
    for _ in range(10):
        time.sleep(pause)
        log.warning("queue depth 0")


rank = stage.join_job()
seconds = stage.spell()
log = logging.getLogger("metrics")
log.addHandler(Shipper(10))
if rank == 1:
    threading.Thread(target=metrics, args=(seconds / 10,)).start()
dist.recv(torch.zeros(1), 1 - rank)
if rank == 0:
    dist.send(torch.ones(1), 1)
dist.barrier()
dist.destroy_process_group()
