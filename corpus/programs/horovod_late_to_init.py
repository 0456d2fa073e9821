"""Rank 1 sleeps before it starts Horovod."""

import os
import time

import horovod.torch as hvd
import stage

stage.ready()
if stage.FAULTY and os.environ.get("HOROVOD_RANK", os.environ.get("PMI_RANK")) == "1":
    time.sleep(600)  # here
hvd.init()
for _ in stage.steps():
    hvd.barrier()
