"""The last stage expects more micro-batches than the first one sends."""

import stage
import torch
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

rank, last = stage.join_job(), torch.distributed.get_world_size() - 1
part = PipelineStage(torch.nn.Linear(4, 4), rank, last + 1, torch.device("cpu"))
count = 4 if stage.FAULTY and rank == last else 2
schedule = ScheduleGPipe(part, count, loss_fn=torch.nn.functional.mse_loss)
batch = torch.ones(2 * count, 4)
stage.ready()
for _ in stage.steps():
    schedule.step(*[batch] * (rank == 0), target=batch if rank == last else None)  # here
torch.distributed.destroy_process_group()
