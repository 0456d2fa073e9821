"""Rank 1 waits for its GPU with the GIL; the GPU waits for rank 0, and that for a thread of 1."""

import threading

import device
import stage
import torch.distributed as dist

rank = device.join_job()
host_group, loss = dist.new_group(backend="gloo"), device.tensor()
dist.all_reduce(loss)
for wrong in stage.steps():
    runtime = device.runtime(keep_gil=wrong)
    if rank == 0:
        dist.barrier(host_group)
        dist.all_reduce(loss)
    else:
        dist.all_reduce(loss)
        reporter = threading.Timer(1 if wrong else 0, dist.barrier, [host_group])
        reporter.start()
        runtime.cudaDeviceSynchronize()  # here
        reporter.join()
device.leave_job()
