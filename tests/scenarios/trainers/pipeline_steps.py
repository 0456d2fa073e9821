"""The first stage runs out of data, and goes on to a barrier without the others."""

import stage
import torch
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

rank, last = stage.join_job(), torch.distributed.get_world_size() - 1
part = PipelineStage(torch.nn.Linear(4, 4), rank, last + 1, torch.device("cpu"))
schedule = Schedule1F1B(part, 4, loss_fn=torch.nn.functional.mse_loss)
batch = torch.ones(8, 4)
for wrong in stage.steps():
    if wrong and rank == 0:
        break
    schedule.step(*[batch] * (rank == 0), target=batch if rank == last else None)
torch.distributed.barrier()  # here
torch.distributed.destroy_process_group()
