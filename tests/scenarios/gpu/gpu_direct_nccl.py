"""NCCL is called with no process group, as inference engines do, and rank 1 misses a call."""

import ctypes
import time

import device
import stage
import torch
import torch.distributed as dist

FLOAT, SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_byte * 128),)


rank, ranks = device.join_job("gloo"), dist.get_world_size()
nccl, unique, communicator = ctypes.CDLL("libnccl.so.2"), UniqueId(), ctypes.c_void_p()
if rank == 0:
    nccl.ncclGetUniqueId(ctypes.byref(unique))
dist.broadcast(torch.frombuffer(unique, dtype=torch.uint8), 0)
assert nccl.ncclCommInitRank(ctypes.byref(communicator), ranks, unique, rank) == 0
hidden = device.tensor()
data, count = ctypes.c_void_p(hidden.data_ptr()), ctypes.c_size_t(hidden.numel())
for wrong in stage.steps():
    if wrong and rank == 1:
        time.sleep(device.FOR_EVER)  # here
    nccl.ncclAllReduce(data, data, count, FLOAT, SUM, communicator, device.stream())
    torch.cuda.synchronize()
device.leave_job()
