"""With no recorder, both ranks wait for a long kernel. The CUDA runtime is a stand-in."""

import os

os.environ["TORCH_FR_BUFFER_SIZE"] = "0"

import stage
import torch.distributed as dist

stage.join_job()
stage.native().cudaStreamSynchronize(int(stage.spell()))
dist.barrier()
