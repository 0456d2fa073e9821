"""Rank 1 forks its data-loader worker while another thread holds a lock."""

import threading

import stage
import torch
import torch.distributed as dist

index_lock, taken = threading.Lock(), threading.Event()


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        with index_lock:  # here
            return torch.ones(8)


def refresh_index():
    with index_lock:
        taken.set()
        threading.Event().wait(3600)


rank = stage.join_job()
for wrong in stage.steps():
    if wrong and rank == 1:
        threading.Thread(target=refresh_index, daemon=True).start()
        taken.wait()
    loader = torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context="fork")
    for batch in loader:
        dist.all_reduce(batch)
