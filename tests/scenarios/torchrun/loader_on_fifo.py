"""One of rank 1's data-loader workers opens a FIFO that nobody writes."""

import os

import stage
import torch
import torch.distributed as dist


class Shards(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with open(self.paths[index]) as shard:  # here
            return torch.tensor([len(shard.read())])


rank = stage.join_job()
for wrong in stage.steps():
    paths = [__file__] * 4
    if wrong and rank == 1:
        paths[1] = stage.path("shard-7.bin")
        os.mkfifo(paths[1])
    for batch in torch.utils.data.DataLoader(Shards(paths), num_workers=2):
        dist.all_reduce(batch)
