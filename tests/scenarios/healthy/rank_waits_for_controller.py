"""Rank 0 waits for a key that a controller outside the job sets. Rank 1 waits for rank 0."""

import os

import stage
import torch.distributed as dist

stage.from_outside(lambda port: dist.TCPStore("127.0.0.1", int(port)).set("resume", "yes"))
if stage.join_job() == 0:
    store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]))
    store.set_timeout(dist.default_pg_timeout)
    stage.leave_note(os.environ["MASTER_PORT"])
    store.get("resume")
dist.barrier()
