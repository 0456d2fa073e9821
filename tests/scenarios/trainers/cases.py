"""Typical mistakes in Lightning, Accelerate, Trainer, FSDP2, DTensor and pipeline schedules."""

from dataclasses import replace

import jobs
from case import PYTHON, Case

_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "MASTER_ADDR": "127.0.0.1"}
_MISMATCH = "deadlock", "collective-mismatch"
_CROSSED = "deadlock", "group-order"


def torchrun(ranks):
    return jobs.torchrun("", ranks=ranks, interpreter=PYTHON)[:-1]


def accelerate(ranks):
    """Without MPI, only `--multi_gpu` starts several processes. The programs keep to the CPU."""
    return (
        *("{prefix}/bin/accelerate", "launch", "--multi_gpu", f"--num_processes={ranks}"),
        *("--main_process_ip=127.0.0.1", "--main_process_port=29655"),
    )


def lightning(ranks):
    """The program starts its own ranks."""
    return (PYTHON,)


def _case(program, launcher, ranks, answer, culprits, *mentions):
    needs_only_torch = program.startswith(("fsdp", "dtensor", "pipeline"))
    return Case(
        program,
        (*launcher(ranks), jobs.program(program)),
        *answer,
        culprits,
        mentions,
        environment=None if needs_only_torch else "trainers",
        variables=_OFFLINE,
        attach_when_ready=ranks,
    )


_ATTACHED = [
    _case("lightning_log", lightning, 3, _MISMATCH, (0,), "is_global_zero", "`self.log`"),
    _case("lightning_checkpoint", lightning, 2, _MISMATCH, (0, 1), "`save_checkpoint`"),
    _case("accelerate_gather", accelerate, 3, _MISMATCH, (0,), "is_main_process", "`gather`"),
    _case("accelerate_wait", accelerate, 2, _MISMATCH, (0, 1), "`wait_for_everyone`"),
    _case("trainer_evaluate", torchrun, 2, _MISMATCH, (0, 1), "is_world_process_zero"),
    _case("fsdp_state_dict", torchrun, 3, _MISMATCH, (0,), "rank == 0", "state dict"),
    _case("fsdp_skipped_layer", torchrun, 3, _MISMATCH, (1,), "FSDP", "same layers"),
    _case("dtensor_full_tensor", torchrun, 4, _CROSSED, (0, 1), "`tp` (ranks 0-1)", "rank == 0"),
    _case("dtensor_late_rank", torchrun, 4, ("stall", "rank-asleep"), (3,), "`tp` (ranks 2-3)"),
    _case("dtensor_functional", torchrun, 3, _MISMATCH, (0,), "all_gather", "rank == 0"),
    _case("pipeline_microbatches", torchrun, 2, ("deadlock", "microbatch-mismatch"), (0, 1)),
    _case("pipeline_steps", torchrun, 3, ("deadlock", "uneven-steps"), (0,)),
]
_WATCHED = ("lightning_log", "accelerate_gather", "trainer_evaluate", "dtensor_full_tensor")

CASES = _ATTACHED + [
    replace(case, name=f"run-{case.name}", attach_when_ready=0)
    for case in _ATTACHED
    if case.name in _WATCHED
]
