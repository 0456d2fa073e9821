"""mpi4py, on the standard library's arrays."""

import functools
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from rankle.fuzz.adapter import Backend, Call, Launch, Result
from rankle.fuzz.programs import Kind
from rankle.model.errors import RankleError

_REPEATED = '''\
def repeated(typecode, *runs):
    """Each run is some values, and the length that they are repeated to."""
    parts = [(array(typecode, v) * (n // len(v) + 1))[:n] for v, n in runs]
    return sum(parts, array(typecode))
'''
_STRIDED = '''\
def strided(values, datatypes={}):
    """The same values, as every second element of a larger array."""
    code = values.typecode
    if code not in datatypes:
        datatypes[code] = MPI._typedict[code].Create_resized(0, 2 * values.itemsize).Commit()
    wide = array(code, [50]) * (2 * len(values))
    wide[::2] = values
    return [wide, len(values), datatypes[code]]
'''
_CHECK = """\
def check(result, expected):
    assert result == expected, f"rank {rank} got {result[:20]}, not {expected[:20]}"
"""
_SENT, _RECEIVED = "[{x}, {send_counts}]", "[{y}, {receive_counts}]"
_AT_ROOT = " if rank == {root} else None"


def _call(function: str, kind: Kind, arguments: str, receiver: Call | None = None) -> Call:
    return Call(
        kind,
        f"{{group}}.{function}({arguments})",
        f"{{group}}.I{function.lower()}({arguments})",
        Result.IN_PLACE if kind is Kind.BROADCAST else Result.BUFFER,
        receiver=receiver,
        uneven=function.endswith("v") or function == "Reduce_scatter",
        strided=kind in (Kind.ALL_GATHER, Kind.GATHER, Kind.SEND_RECEIVE),
    )


_RECEIVE = _call("Recv", Kind.SEND_RECEIVE, "{y}, {root_index}, {tag}")
_CALLS = {
    function: _call(function, kind, arguments, _RECEIVE if kind is Kind.SEND_RECEIVE else None)
    for function, kind, arguments in (
        ("Allreduce", Kind.ALL_REDUCE, "{x}, {y}, {reduction}"),
        ("Reduce", Kind.REDUCE, "{x}, {y}" + _AT_ROOT + ", {reduction}, {root_index}"),
        ("Scan", Kind.SCAN, "{x}, {y}, {reduction}"),
        ("Reduce_scatter", Kind.REDUCE_SCATTER, "{x}, {y}, {receive_counts}, {reduction}"),
        ("Reduce_scatter_block", Kind.REDUCE_SCATTER, "{x}, {y}, {reduction}"),
        ("Allgather", Kind.ALL_GATHER, "{x}, {y}"),
        ("Allgatherv", Kind.ALL_GATHER, "{x}, " + _RECEIVED),
        ("Gatherv", Kind.GATHER, "{x}, " + _RECEIVED + _AT_ROOT + ", {root_index}"),
        ("Scatterv", Kind.SCATTER, _SENT + _AT_ROOT + ", {y}, {root_index}"),
        ("Alltoall", Kind.ALL_TO_ALL, "{x}, {y}"),
        ("Alltoallv", Kind.ALL_TO_ALL, f"{_SENT}, {_RECEIVED}"),
        ("Bcast", Kind.BROADCAST, "{x}, {root_index}"),
        ("Send", Kind.SEND_RECEIVE, "{x}, {peer_index}, {tag}"),
        ("Ssend", Kind.SEND_RECEIVE, "{x}, {peer_index}, {tag}"),
        ("Barrier", Kind.BARRIER, ""),
    )
}


class Mpi(Backend):
    name = "mpi"
    module = "mpi4py"
    install = "mpi4py mpich"
    inspection = """\
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
vendor, release = MPI.get_vendor()
facts = {"version": f"{mpi4py.__version__} on {vendor} {'.'.join(map(str, release))}"}
"""
    calls = _CALLS
    dtypes = {"int8": '"b"', "uint8": '"B"', "int16": '"h"', "int32": '"i"', "int64": '"q"'}
    dtypes |= {"float32": '"f"', "float64": '"d"'}
    reductions = {"sum": "MPI.SUM", "product": "MPI.PROD", "min": "MPI.MIN", "max": "MPI.MAX"}
    # MPICH's limits for short and long messages, and common limits of eager sends.
    thresholds = (256, 2048, 4096, 8192, 12288, 32768, 65536, 81920, 524288)
    may_drop = False
    tensor = "array({dtype}, {values})"
    helpers = {"repeated": _REPEATED, "strided": _STRIDED, "check": _CHECK}
    wait = "{}.Wait()"

    def __init__(self, variant: str = "") -> None:
        if variant:
            raise RankleError("mpi has no variants: choose the library with --python")

    def setup(self, groups: Mapping[str, Sequence[int]]) -> str:
        lines = ["from array import array", "", "from mpi4py import MPI", ""]
        lines += ["world = MPI.COMM_WORLD", "rank, size = world.rank, world.size"]
        lines += [f"{name} = world.Split(rank in {list(ranks)})" for name, ranks in groups.items()]
        return "\n".join(lines)

    def group(self, variable: str | None) -> str:
        return variable or "world"

    def launch(self, script: str) -> Launch:
        start = mpiexec(self.python, self.ranks)
        # Under `-m mpi4py` an exception ends the job, and does not hang it.
        return Launch([*start.command, self.python, "-m", "mpi4py", script], start.variables)


@functools.cache
def mpiexec(python: str, ranks: int) -> Launch:
    """The launcher that lies beside the interpreter, or else the one on PATH."""
    program = shutil.which("mpiexec", path=os.path.dirname(python)) or shutil.which("mpiexec")
    if program is None:
        raise RankleError("there is no `mpiexec`: install MPICH or Open MPI, and put it on PATH")
    about = subprocess.run([program, "--version"], capture_output=True, stdin=subprocess.DEVNULL)
    command = [program, "-n", str(ranks)]
    if b"HYDRA" in about.stdout:
        return Launch([*command, "-hosts", "127.0.0.1"], {"UCX_TLS": "self,sm"})
    if b"open-mpi" in about.stdout:
        command += ["--oversubscribe", *["--allow-run-as-root"] * (os.geteuid() == 0)]
        return Launch(command, {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"})
    return Launch(command)


FUZZ_BACKEND = Mpi
