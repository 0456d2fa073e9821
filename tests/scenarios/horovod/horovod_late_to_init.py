"""Rank 1 sleeps before it starts Horovod."""

import os
import time

import horovod.torch as hvd
import stage
import torch

stage.ready()
if stage.FAULTY and os.environ.get("HOROVOD_RANK", os.environ.get("PMI_RANK")) == "1":
    time.sleep(600)  # here
hvd.init()
gradient = torch.ones(8)
for _ in stage.steps():
    hvd.allreduce_(gradient)
