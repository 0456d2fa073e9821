"""PyTorch's errors that are not a bug at the line which raised them."""

from rankle.frameworks.linux.errors import SHARED_MEMORY_ADVICE
from rankle.knowledge.errors import KnownError, Meaning
from rankle.model.report import Blame

_ANY_LINE = "this is raised in the rank that owns the worker, at whatever line that had reached"

ERRORS = (
    KnownError(
        "loader worker's bus error",
        ("is killed by signal: bus error",),
        Meaning(
            "has lost a DataLoader worker to a bus error, most likely from a full /dev/shm",
            Blame.RESOURCES,
            SHARED_MEMORY_ADVICE,
            facts=[_ANY_LINE],
        ),
    ),
    KnownError(
        "loader worker killed",
        ("is killed by signal: killed",),
        Meaning(
            "has lost a DataLoader worker, which was killed, most likely for lack of host memory",
            Blame.RESOURCES,
            "use fewer workers or less prefetching, or ask for more; `dmesg` shows the OOM killer",
            facts=[_ANY_LINE],
        ),
        is_kill=True,
    ),
    KnownError(
        "loader worker crashed",
        ("is killed by signal: ",),
        Meaning(
            "has lost a DataLoader worker, which crashed",
            Blame.CODE,
            "run with `num_workers=0` and PYTHONFAULTHANDLER=1, to see where the dataset crashes",
            facts=[_ANY_LINE],
        ),
        "signal: (?:Segmentation|Aborted|Floating|Illegal)",
    ),
    KnownError(
        "loader worker gone",
        (") exited unexpectedly",),
        Meaning(
            "has lost a DataLoader worker",
            Blame.UNKNOWN,
            "look for the OOM killer in `dmesg`, or run with `num_workers=0` to see its error",
            facts=[_ANY_LINE],
        ),
        "DataLoader worker",
        is_kill=True,
    ),
    KnownError(
        "failed write",
        ("pytorchstreamwriter failed writing", "] . unexpected pos "),
        Meaning(
            "could not write a checkpoint, which is incomplete",
            Blame.RESOURCES,
            "check that disk's space (`df -h`) and your quota; if both are fine, run again",
            facts=["the system's own error is lost: a full disk, a quota, or a passing fault"],
        ),
    ),
    KnownError(
        "unused parameters",
        ("expected to have finished reduction in the prior iteration",),
        Meaning(
            "has parameters that got no gradient in the last step, so DDP could not reduce them",
            Blame.CODE,
            "use every parameter in the loss, or pass `find_unused_parameters=True`; "
            "TORCH_DISTRIBUTED_DEBUG=DETAIL names them",
        ),
    ),
    KnownError(
        "launch settings",
        ("error initializing torch.distributed using env://",),
        Meaning(
            "was started without the variables that tell a rank its place",
            Blame.CONFIGURATION,
            "start it with torchrun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
        ),
    ),
)
