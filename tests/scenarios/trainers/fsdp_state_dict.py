"""Only rank 0 asks for the whole state of a sharded model."""

import stage
import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

rank = stage.join_job()
mesh = init_device_mesh("cpu", (3,), mesh_dim_names=("dp",))
model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.Linear(6, 12))
for module in (*model, model):
    fully_shard(module, mesh=mesh)
for wrong in stage.steps():
    model(torch.ones(2, 6)).sum().backward()
    if rank == 0 or not wrong:
        get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))  # here
    torch.distributed.all_reduce(torch.ones(1))
torch.distributed.destroy_process_group()
