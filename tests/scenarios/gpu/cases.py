"""NCCL jobs, on torch's own CUDA wheels and the stand-ins for NVIDIA's libraries."""

from dataclasses import replace

from case import PYTHON, Case
from jobs import torchrun

_BACK_ENDS = {
    "old": ("cuda-2.15", {"TORCH_DIST_USE_NCCL2": "0"}),
    "new": ("cuda-2.15", {}),
    "newest": ("cuda-2.16", {}),
}
_IN_CI = ("old/receive_cycle", "new/skipped_reduce")


def _case(name, ranks, *answer, **options):
    return Case(name, torchrun(f"gpu_{name}", ranks=ranks, interpreter=PYTHON), *answer, **options)


def _hang(name, ranks, verdict, code, culprits, *mentions):
    return _case(name, ranks, verdict, code, culprits, mentions, attach_when_ready=ranks)


_LONG_KERNEL = _case("long_kernel", 2, "healthy", looks_stuck=True)
_ENDLESS_KERNEL = _hang("endless_kernel", 3, "stall", "device-behind", (1,), "kernel")
_TIMED_KERNEL = replace(_ENDLESS_KERNEL, variables={"TORCH_NCCL_ENABLE_TIMING": "1"})
_REMOTE_ERROR = _case("remote_error", 2, "failure", "peer-lost", marks_line=False)
JOBS = [
    _hang("skipped_reduce", 3, "stall", "rank-asleep", (1,), "all_reduce"),
    _hang("blocked_loader", 2, "stall", "blocked-on-file", (1,), "shard-7.bin"),
    _hang("lone_barrier", 2, "stall", "rank-asleep", (1,), "barrier"),
    _hang("blocking_wait", 2, "stall", "rank-asleep", (1,), "all_reduce"),
    _hang("different_operations", 3, "deadlock", "collective-mismatch", (2,), "broadcast"),
    _hang("size_mismatch", 3, "deadlock", "size-mismatch", (1,), "all_reduce"),
    _hang("functional_sizes", 3, "deadlock", "size-mismatch", (1,), "all_gather"),
    _hang("receive_cycle", 2, "deadlock", "send-receive-cycle", (0, 1)),
    _hang("batch_without_partner", 3, "deadlock", "unmatched-send-receive", (0, 2)),
    _hang("group_order", 2, "deadlock", "group-order", (0, 1), "dense", "experts"),
    _TIMED_KERNEL,
    # By default nothing records which GPU has started a call.
    replace(_ENDLESS_KERNEL, name="endless_kernel_untimed", code="call-under-way", culprits=()),
    _hang("crossed_groups", 4, "stall", "rank-asleep", (3,), "all_reduce"),
    _hang("lazy_setup", 2, "stall", "rank-asleep", (1,)),
    _hang("skipped_replay", 2, "stall", "rank-asleep", (1,)),
    _hang("full_queue", 2, "stall", "rank-asleep", (1,), "all_reduce"),
    _hang("empty_cache", 2, "stall", "rank-asleep", (1,), "all_reduce"),
    _hang("gloo_against_nccl", 2, "deadlock", "group-order", (0, 1), "barrier", "all_reduce"),
    _hang("gil_across_call", 2, "deadlock", "gil-deadlock", (1,), "GIL"),
    _hang("early_destroy", 2, "stall", "group-destroyed", (0,)),
    _hang("direct_nccl", 2, "stall", "rank-asleep", (1,)),
    _hang("wrapped_ring", 2, "stall", "rank-asleep", (1,)),
    _hang("reset_ring", 3, "deadlock", "collective-mismatch", (2,), "broadcast"),
    _case("device_assert", 2, "failure", "uncaught-exception", (1,), ("assert",), marks_line=False),
    _REMOTE_ERROR,
    _case(
        "watchdog_timeout", 2, "failure", "timed-out", (), ("rank 1 was last",), marks_line=False
    ),
    _LONG_KERNEL,
    replace(_LONG_KERNEL, name="long_kernel_unrecorded", variables={"TORCH_FR_BUFFER_SIZE": "0"}),
    _case("replay_then_sends", 3, "healthy"),
    _case("pipeline", 3, "healthy"),
    _case("batch_after_reduces", 3, "healthy"),
]
CASES = [
    replace(
        job,
        name=f"{back_end}/{job.name}",
        environment=environment,
        variables={**variables, **job.variables},
        in_ci=f"{back_end}/{job.name}" in _IN_CI,
    )
    for back_end, (environment, variables) in _BACK_ENDS.items()
    for job in JOBS
    # The newer back end notes no call's start, and aborts after an error as after a time-out.
    if back_end == "old" or job not in (_TIMED_KERNEL, _REMOTE_ERROR)
]
