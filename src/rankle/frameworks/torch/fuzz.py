"""`torch.distributed`, on Gloo or on any other backend of its own."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rankle.fuzz.adapter import Backend, Call, Launch, Result
from rankle.fuzz.programs import ITEM_BYTES, Kind
from rankle.model.errors import RankleError

_REPEATED = '''\
def repeated(dtype, *runs):
    """Each run is some values, and the length that they are repeated to."""
    parts = [torch.tensor(v, dtype=dtype).repeat(n // len(v) + 1)[:n] for v, n in runs]
    return torch.cat(parts)
'''
_STRIDED = '''\
def strided(tensor):
    """The same values, as every second element of a larger tensor."""
    return torch.stack([tensor, tensor + 50], 1)[:, 0]
'''
_CHECK = """\
def check(result, expected):
    assert torch.equal(result, expected), f"rank {rank} got {result}, not {expected}"
"""
_OUTPUTS = "list({y}.split({receive_counts}))"
_INPUTS = "list({x}.split({send_counts}))"
_AT_ROOT = " if rank == {root} else None"


def _call(function: str, kind: Kind, arguments: str) -> Call:
    start = f"dist.{function}({arguments}{{group}}"
    result = Result.BUFFER if "{y}" in arguments else Result.IN_PLACE
    uneven = function == "all_to_all_single"
    return Call(kind, start + ")", start + ", async_op=True)", result, uneven=uneven)


def _message(function: str, arguments: str) -> Call:
    blocking = f"{function}({arguments}{{group}}, tag={{tag}})"
    return Call(Kind.SEND_RECEIVE, f"dist.{blocking}", f"dist.i{blocking}")


_CALLS = {
    function: _call(function, kind, arguments)
    for function, kind, arguments in (
        ("all_reduce", Kind.ALL_REDUCE, "{x}, {reduction}"),
        ("reduce", Kind.REDUCE, "{x}, {root}, {reduction}"),
        ("broadcast", Kind.BROADCAST, "{x}, {root}"),
        ("all_gather", Kind.ALL_GATHER, _OUTPUTS + ", {x}"),
        ("all_gather_into_tensor", Kind.ALL_GATHER, "{y}, {x}"),
        ("gather", Kind.GATHER, "{x}, " + _OUTPUTS + _AT_ROOT + ", {root}"),
        ("scatter", Kind.SCATTER, "{y}, " + _INPUTS + _AT_ROOT + ", {root}"),
        ("reduce_scatter", Kind.REDUCE_SCATTER, "{y}, " + _INPUTS + ", {reduction}"),
        ("reduce_scatter_tensor", Kind.REDUCE_SCATTER, "{y}, {x}, {reduction}"),
        ("all_to_all", Kind.ALL_TO_ALL, f"{_OUTPUTS}, {_INPUTS}"),
        ("all_to_all_single", Kind.ALL_TO_ALL, "{y}, {x}, {receive_counts}, {send_counts}"),
        ("barrier", Kind.BARRIER, ""),
    )
}
_CALLS["send"] = replace(_message("send", "{x}, {peer}"), receiver=_message("recv", "{y}, {root}"))


class OnTensors(Backend):
    """What every backend that works on torch's tensors has."""

    dtypes = {name: f"torch.{name}" for name in ITEM_BYTES}
    tensor = "torch.tensor({values}, dtype={dtype})"
    helpers = {"repeated": _REPEATED, "strided": _STRIDED, "check": _CHECK}
    refusals = (*Backend.refusals, "cannot use", "invalid scalar type")


class Torch(OnTensors):
    short_names = ("gloo", "nccl")
    module = "torch"
    install = "torch"
    inspection = """\
import torch, torch.distributed as dist
built = [n for n in ("gloo", "nccl", "mpi") if dist.is_available() and getattr(dist, f"is_{n}_available")()]
facts = {"version": torch.__version__, "built": " ".join(built), "gpus": torch.cuda.device_count()}
"""  # noqa: E501
    reductions = {
        **{name: f"dist.ReduceOp.{name.upper()}" for name in ("sum", "product", "min", "max")},
        "average": "dist.ReduceOp.AVG",
    }
    # A page, a loopback packet, a socket's buffer, and the segment of Gloo's ring.
    thresholds = (4 << 10, 64 << 10, 208 << 10, 1 << 20)
    wait = "{}.wait()"
    teardown = "dist.barrier()\ndist.destroy_process_group()"

    def __init__(self, variant: str = "") -> None:
        self._variant = variant or "gloo"
        self.name = f"torch:{self._variant}"
        # Gloo copies the input of this one; the rest take a tensor's memory as it lies.
        copies = replace(_CALLS["all_gather"], strided=self._variant == "gloo")
        self.calls = _CALLS | {"all_gather": copies}

    def configure(self, python: str, ranks: int, facts: Mapping[str, str]) -> None:
        super().configure(python, ranks, facts)
        if self._variant in ("gloo", "nccl") and self._variant not in facts["built"].split():
            raise RankleError(
                f"the torch of {python} has no {self._variant} backend: install a build that has"
            )
        if self._variant == "nccl" and int(facts["gpus"]) < ranks:
            raise RankleError(
                f"NCCL needs a GPU for each of {ranks} ranks; torch sees {facts['gpus']}"
            )

    def setup(self, groups: Mapping[str, Sequence[int]]) -> str:
        lines = ["import torch", "import torch.distributed as dist", ""]
        if self._variant == "nccl":
            lines = ["import os", "", *lines]
            lines.append('torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))')
            lines.append('torch.set_default_device("cuda")')
        lines.append(f'dist.init_process_group("{self._variant}")')
        lines.append("rank, size = dist.get_rank(), dist.get_world_size()")
        lines += [f"{name} = dist.new_group({list(ranks)})" for name, ranks in groups.items()]
        return "\n".join(lines)

    def group(self, variable: str | None) -> str:
        return f", group={variable}" if variable else ""

    def launch(self, script: str) -> Launch:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        # With underscores, which old releases need and new ones still take.
        master = "--master_addr=127.0.0.1", f"--master_port={port}"
        options = f"--nproc_per_node={self.ranks}", *master
        variables = {f"{self._variant.upper()}_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        return Launch([self.python, "-m", "torch.distributed.run", *options, script], variables)


FUZZ_BACKEND = Torch
