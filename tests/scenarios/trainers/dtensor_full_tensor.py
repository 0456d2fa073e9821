"""On a 2-D mesh, only rank 0 gathers a sharded tensor."""

import stage
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

rank = stage.join_job()
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
weight = distribute_tensor(torch.ones(8, 8), mesh["tp"], [Shard(0)])
for wrong in stage.steps():
    if rank == 0 or not wrong:
        norm = weight.full_tensor().norm()  # here
    torch.distributed.barrier()
    torch.distributed.all_reduce(torch.ones(8), group=mesh.get_group("dp"))
torch.distributed.destroy_process_group()
