"""Rank 1's script has ended and Python joins an uploader. Its exit hook enters the barrier."""

import atexit
import threading
import time

import stage
import torch.distributed as dist


def leave():
    dist.barrier()
    dist.destroy_process_group()


rank = stage.join_job()
seconds = stage.spell()
if rank == 0:
    leave()
else:
    atexit.register(leave)
    threading.Thread(target=time.sleep, args=(seconds,)).start()
