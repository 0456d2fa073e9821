"""A training job with a common mistake: rank 0 alone calls a function that hides a barrier."""

import torch
import torch.distributed as dist


def save_checkpoint(model):
    dist.barrier()
    return model.state_dict()


def main():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    for step in range(1000):
        model(torch.randn(8, 16)).square().mean().backward()
        if step == 20 and dist.get_rank() == 0:
            print("new best loss", flush=True)
            save_checkpoint(model)


if __name__ == "__main__":
    main()
