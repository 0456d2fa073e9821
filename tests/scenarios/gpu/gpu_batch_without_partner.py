"""In a ring of batched sends and receives, rank 2 leaves out its send to rank 0."""

import device
import stage
import torch
import torch.distributed as dist

rank, ranks = device.join_job(), dist.get_world_size()
sent, received = device.tensor(), device.tensor()
for wrong in stage.steps():
    batch = [dist.P2POp(dist.irecv, received, (rank - 1) % ranks)]
    if not (wrong and rank == 2):
        batch.append(dist.P2POp(dist.isend, sent, (rank + 1) % ranks))
    for work in dist.batch_isend_irecv(batch):  # here
        work.wait()
    dist.all_reduce(received)
    torch.cuda.synchronize()
device.leave_job()
