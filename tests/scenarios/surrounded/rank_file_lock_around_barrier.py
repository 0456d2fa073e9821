"""Each rank enters a barrier under the same file lock, while a thread writes metrics to a file."""

import fcntl
import threading
import time

import stage
import torch.distributed as dist


def metrics():
    while True:
        with open(stage.path(f"metrics.{rank}"), "a") as out:
            print(time.time(), file=out)
        time.sleep(1)


rank = stage.join_job()
threading.Thread(target=metrics, daemon=True).start()
stage.ready()
with open(stage.path("dataset.lock"), "w") as guard:
    fcntl.flock(guard, fcntl.LOCK_EX)
    dist.barrier()
