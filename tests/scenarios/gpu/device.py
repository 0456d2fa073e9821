"""What the GPU scenarios share: a start, an end, and the switches of the stand-ins.

They run in an environment of the `cuda` family, where no kernel computes and no collective moves
data: a tensor's values mean nothing.
"""

import ctypes
import os

import stage
import torch
import torch.distributed as dist

FOR_EVER = 10**6
DEVICE_SIDE_ASSERT, REMOTE_ERROR = 710, 6


def join_job(backend="nccl", bound=False):
    """A group that is bound to its device connects at once, and is split to make subgroups."""
    os.environ.setdefault("TORCH_FR_DUMP_TEMP_FILE", stage.path("dump_"))
    # After a failure torch waits that long, or four times as long, before it ends the rank.
    os.environ.setdefault("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "2000")
    mine = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(mine)
    dist.init_process_group(backend, device_id=mine if bound else None)
    return dist.get_rank()


def leave_job():
    torch.cuda.synchronize()
    dist.destroy_process_group()


def tensor(size=8):
    return torch.ones(size, device="cuda")


def stream():
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def runtime(keep_gil=False):
    major = torch.version.cuda.partition(".")[0]
    return (ctypes.PyDLL if keep_gil else ctypes.CDLL)(f"libcudart.so.{major}")


def compute(seconds):
    """Queues a kernel that takes that long."""
    ctypes.CDLL("libcuda.so.1").standInCompute(stream(), ctypes.c_double(seconds))


def fail(error):
    """Queues a kernel that leaves the device with that `cudaError_t`."""
    ctypes.CDLL("libcuda.so.1").standInFail(stream(), error)


def fail_communicators(result):
    ctypes.CDLL("libnccl.so.2").standInFailCommunicators(result)


def reset_recorder():
    c10d = torch._C._distributed_c10d
    if type(dist.group.WORLD._get_backend(torch.device("cuda"))).__name__ == "ProcessGroupNCCL":
        c10d._reset_fr_recording_nccl()
    else:
        c10d._reset_fr_trace(backend="nccl2")
