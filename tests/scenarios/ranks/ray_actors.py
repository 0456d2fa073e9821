"""Two Ray actors train together. With `gil` one deadlocks; with `idle` it is given no task."""

import ctypes
import os
import sys

import ray
import stage


@ray.remote(num_cpus=1)
class Trainer:
    def join(self, rank, address, library):
        import torch.distributed as dist

        os.environ["SCENARIO_LIBRARY"] = library
        dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2)

    def step(self, keep_gil):
        import torch
        import torch.distributed as dist

        callback = ctypes.CFUNCTYPE(None)(lambda: None)
        stage.native(keep_gil).contend_for_mutex(callback)  # here
        dist.all_reduce(torch.ones(8))

    def address(self):
        return ray.util.get_node_ip_address()


ray.init()
trainers = [Trainer.remote() for _ in range(2)]
address = f"tcp://{ray.get(trainers[0].address.remote())}:29700"
library = os.environ["SCENARIO_LIBRARY"]
ray.get([trainer.join.remote(rank, address, library) for rank, trainer in enumerate(trainers)])
for wrong in stage.steps():
    asked = trainers[:1] if wrong and "idle" in sys.argv else trainers
    deadlocks = wrong and "gil" in sys.argv
    ray.get([trainer.step.remote(deadlocks and rank == 1) for rank, trainer in enumerate(asked)])
