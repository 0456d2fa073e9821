"""Each rank reduces on a different group, with a short limit only in the call's options."""

from datetime import timedelta

import stage
import torch
import torch.distributed as dist

rank = stage.join_job()
groups = [dist.new_group(), dist.new_group()]
dist.barrier()
options = dist.AllreduceOptions()
options.timeout = timedelta(seconds=stage.spell())
try:
    groups[rank].allreduce([torch.ones(1)], options).wait()
except RuntimeError:
    print("no peer on this rail")
dist.barrier()
dist.destroy_process_group()
