"""Rules on the messages of NCCL, PyTorch, Gloo and Horovod."""

from rankle.analysis.job import Job
from rankle.analysis.reading import Reading


def read_logs(job: Job) -> Reading:
    return Reading()
