"""Ranks that train a little, and call an extension that has a data race."""

import sys

import stage
import torch
import torch.distributed as dist

sys.path.insert(0, stage.FOLDER)
import tally

stage.join_job()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
for batch in torch.utils.data.DataLoader(torch.ones(8, 8), batch_size=2, num_workers=1):
    model(batch).sum().backward()
    tally.count(not stage.FAULTY)
dist.destroy_process_group()
