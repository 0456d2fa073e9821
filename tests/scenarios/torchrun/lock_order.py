"""Two threads of rank 1 take two locks in opposite orders."""

import threading

import stage
import torch
import torch.distributed as dist

cache_lock, log_lock = threading.Lock(), threading.Lock()


def evict(meet):
    with cache_lock:
        meet()
        with log_lock:  # here
            pass


def flush(meet, first, second):
    with first:
        meet()
        with second:  # here
            pass


rank = stage.join_job()
for wrong in stage.steps():
    inverted = wrong and rank == 1
    meet = threading.Barrier(2 if inverted else 1).wait
    order = (log_lock, cache_lock) if inverted else (cache_lock, log_lock)
    threads = [
        threading.Thread(target=evict, args=(meet,), name="evictor"),
        threading.Thread(target=flush, args=(meet, *order), name="flusher"),
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    dist.all_reduce(torch.ones(8))
