"""Ranks 0 and 1 use two process sets in opposite orders. Rank 2 only waits for them."""

import horovod.torch as hvd
import stage
import torch

pair = hvd.ProcessSet([0, 1])
hvd.init(process_sets=[pair])
tensor = torch.ones(8)
for wrong in stage.steps():
    sets = [pair, hvd.global_process_set] if pair.included() else [hvd.global_process_set]
    for each in reversed(sets) if wrong and hvd.rank() == 1 else sets:
        hvd.allreduce_(tensor, name="weights", process_set=each)  # here
