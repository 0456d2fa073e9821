"""The ranks wait on different groups. A torch future's callback enters the one rank 1 skipped."""

import threading

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
gradients, metrics = dist.new_group(), dist.new_group()
seconds = stage.spell()
if rank == 0:
    dist.all_reduce(torch.ones(4), group=gradients)
else:
    copied = torch.futures.Future()
    copied.then(lambda done: dist.all_reduce(done.value(), group=gradients))
    threading.Timer(seconds, copied.set_result, [torch.ones(4)]).start()
dist.all_reduce(torch.ones(1), group=metrics)
dist.barrier()
dist.destroy_process_group()
