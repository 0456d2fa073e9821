"""MPI, its launchers, and Slurm's, which can stand in for them."""

import re

from rankle.knowledge.framework import Framework, RankVariables
from rankle.model.threads import Call, CallKind, Thread

_FUNCTION = re.compile(r"P?MPI_([A-Z][a-z_]+?)(_c)?$")
_KINDS = (
    (r"Barrier|Bcast|(All)?([Rr]educe|[Gg]ather|toall)\w*|Scatterv?|Scan", CallKind.COLLECTIVE),
    (r"Recv|Mrecv|Probe|Mprobe|Sendrecv", CallKind.RECEIVE),
    (r"Send|Ssend", CallKind.SEND),
    (r"Wait\w*|Finalize", CallKind.PENDING),
)


def call_of(thread: Thread) -> Call | None:
    for frame in reversed(thread.native):
        if match := _FUNCTION.match(frame.function):
            kind = next((kind for names, kind in _KINDS if re.fullmatch(names, match[1])), None)
            return kind and Call(kind, f"MPI_{match[1]}", polls=True)
    return None


FRAMEWORK = Framework(
    call_of=call_of,
    launchers=(
        r"mpi(exec|run)(\.\w+)?",
        r"hydra_(pmi|bstrap)_proxy",
        r"(orte|prte)(d|run)?",
        r"slurmstepd:?",
    ),
    rank_variables=(
        RankVariables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        RankVariables("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
        RankVariables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"),
    ),
)
