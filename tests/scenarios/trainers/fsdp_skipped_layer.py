"""One rank skips a sharded layer, as with layer drop that is seeded differently on each rank."""

import stage
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(6, 6) for _ in range(3))

    def forward(self, x, depth):
        for layer in self.layers[:depth]:
            x = layer(x)
        return x


rank = stage.join_job()
mesh = init_device_mesh("cpu", (3,), mesh_dim_names=("dp",))
model = Network()
for module in (*model.layers, model):
    fully_shard(module, mesh=mesh)
for wrong in stage.steps():
    model(torch.ones(2, 6), depth=2 if wrong and rank == 1 else 3).sum().backward()  # here
    torch.distributed.barrier()
torch.distributed.destroy_process_group()
