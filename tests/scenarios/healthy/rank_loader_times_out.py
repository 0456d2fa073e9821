"""A loader's worker is stuck on an inherited lock, and the loader's own time-out is caught."""

import threading

import stage
import torch
import torch.distributed as dist

cache = threading.Lock()


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        with cache:
            return index


if stage.join_job() == 0:
    loader = torch.utils.data.DataLoader(
        Samples(), num_workers=1, timeout=stage.spell() + 12, multiprocessing_context="fork"
    )
    with cache:
        try:
            list(loader)
        except RuntimeError:
            print("skipped the warm-up")
dist.barrier()
