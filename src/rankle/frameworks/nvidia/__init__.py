"""NVIDIA's GPUs: the driver's Xid lines, CUDA's errors, and allocators that run out of memory."""

from rankle.knowledge.framework import Framework

FRAMEWORK = Framework(before=("linux",))
