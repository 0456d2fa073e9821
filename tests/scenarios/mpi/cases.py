"""mpi4py on MPICH and on Open MPI."""

import jobs
from case import PYTHON, Case

_RANKS = 3
_MPICH = ("mpiexec.hydra", "-hosts", "127.0.0.1"), {"UCX_TLS": "self,sm"}
_OPEN_MPI = (
    ("mpiexec", "--allow-run-as-root", "--oversubscribe"),
    {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"},
)
_ENVIRONMENTS = {
    "mpich-system": (_MPICH[0], _MPICH[1] | {"LD_LIBRARY_PATH": "{prefix}/lib"}),
    "mpich": _MPICH,
    "mpich-4": _MPICH,
    "openmpi": _OPEN_MPI,
    "openmpi-4": (_OPEN_MPI[0], _OPEN_MPI[1] | {"OMPI_MCA_oob_tcp_if_include": "lo"}),
}
_FAULTS = {
    "extra_collective": ("deadlock", "collective-mismatch", (2,), ("MPI_Barrier", "rank == 2")),
    "pickled_collectives": ("deadlock", "collective-mismatch", (1,), ("`gather`", "`allreduce`")),
    "different_roots": ("deadlock", "root-mismatch", (1,), ("root 0", "root 1")),
    "split_mismatch": ("deadlock", "collective-mismatch", (0, 2), ("`evens` of ranks 0, 2",)),
    "wrong_communicator": ("deadlock", "group-order", (1,), ("`metrics`", "MPI_COMM_WORLD")),
    "receive_cycle": ("deadlock", "send-receive-cycle", (1, 2), ("from rank 2 with tag 7",)),
    "shuffled_ranks": ("deadlock", "unmatched-send-receive", (0, 1), ("from rank 1",)),
    "send_cycle": ("deadlock", "send-receive-cycle", (0, 1), ("to rank 0 with tag 3",)),
    "tag_mismatch": ("deadlock", "tag-mismatch", (0, 1), ("tag 11", "tag 12")),
    "any_source": ("deadlock", "unmatched-send-receive", (0,), ("from any rank",)),
    "sendrecv_tags": ("deadlock", "tag-mismatch", (0, 1), ("MPI_Sendrecv",)),
    "wait_cycle": ("deadlock", "send-receive-cycle", (0, 1), ("MPI_Waitall", "tag 5")),
    "early_finalize": ("deadlock", "finalized-early", (1,), ("MPI_Finalize",)),
    "early_exit": ("deadlock", "finalized-early", (1,), ("end of the script",)),
    "exception": ("deadlock", "finalized-early", (1,), ("an exception",)),
    "slow_rank": ("stall", "rank-asleep", (1,), ("`gather`",)),
}
_BYSTANDERS = {"receive_cycle": (0,), "wait_cycle": (2,)}
# By the time that these hang, the culprit's interpreter is gone, and its frames with it.
_WITHOUT_A_LINE = ("early_exit", "exception")
_BUSY = ("ping_pong", "ping_pong large", "allreduce", "master_and_workers")
_IN_CI = (
    *("mpich-system/attach/receive_cycle", "mpich-system/attach/ping_pong"),
    *("mpich-system/run/early_finalize", "openmpi/attach/split_mismatch"),
    *("openmpi/attach/wait_cycle", "openmpi/attach/allreduce"),
)


def _case(environment, mode, name, program, *answer, **more):
    launcher, variables = _ENVIRONMENTS[environment]
    script, *arguments = program
    python = jobs.python(f"mpi_{script}", *arguments, interpreter=PYTHON)
    name = f"{environment}/{mode}/{name}"
    return Case(
        name,
        [*launcher, "-n", str(_RANKS), *python],
        *answer,
        environment=environment,
        variables=variables,
        attach_when_ready=_RANKS if mode == "attach" else 0,
        in_ci=name in _IN_CI,
        **more,
    )


def _cases(environment):
    for name, answer in _FAULTS.items():
        more = {"marks_line": name not in _WITHOUT_A_LINE, "waiting": _BYSTANDERS.get(name)}
        yield _case(environment, "attach", name, [name], *answer, **more)
    for name in _BUSY:
        yield _case(
            environment, "attach", name.replace(" ", "_"), ["busy", *name.split()], "healthy"
        )
    for name in ("send_cycle", "early_finalize"):
        yield _case(environment, "run", name, [name], *_FAULTS[name])
    answer = "failure", "uncaught-exception", (1,), ("bad batch",)
    yield _case(environment, "run", "exception", ["exception"], *answer)
    yield _case(environment, "run", "long_exchange", ["long_exchange"], "healthy")


CASES = [case for environment in _ENVIRONMENTS for case in _cases(environment)]
