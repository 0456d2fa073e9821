"""Rank 0 holds a lock file in a barrier, and rank 1 spins on it. A janitor outside deletes it."""

import os
import sys

import stage

stage.from_outside(os.unlink)


def main():
    import torch.distributed as dist
    from torch.utils.file_baton import FileBaton

    rank = stage.join_job()
    baton = FileBaton(stage.path("build.lock"))
    if rank == 0:
        assert baton.try_acquire()
    dist.barrier()
    if rank == 1:
        stage.leave_note(baton.lock_file_path)
        baton.wait()
    dist.barrier()
    dist.destroy_process_group()


sys.exit(main())
