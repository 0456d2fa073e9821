"""`horovod.torch`, on Gloo if it was built with that, and otherwise on MPI."""

from collections.abc import Mapping, Sequence

from rankle.frameworks.mpi.fuzz import mpiexec
from rankle.frameworks.torch.fuzz import OnTensors
from rankle.fuzz.adapter import Call, Launch, Result
from rankle.fuzz.programs import Kind
from rankle.model.errors import RankleError

# Its own is tens of megabytes, and a search that went either side of that would crawl.
_FUSION_BYTES = 256 << 10
_REDUCES = "{x}, op={reduction}"


def _call(function: str, kind: Kind, arguments: str) -> Call:
    """Ranks pair tensors by name. The automatic names part ways once a process set is used."""
    stem, in_place = function.removesuffix("_"), function.endswith("_")
    arguments = f'({arguments}, name="t{{tag}}"{{group}})'
    grouped = function.startswith("grouped")
    return Call(
        kind,
        f"hvd.{function}{arguments}",
        f"hvd.{stem}_async{'_' * in_place}{arguments}",
        Result.IN_PLACE if in_place else Result.RETURNED,
        "torch.cat({})" if grouped else "{}[0]" if kind is Kind.ALL_TO_ALL else "{}",
        grouped=grouped,
        uneven=kind in (Kind.ALL_GATHER, Kind.ALL_TO_ALL, Kind.REDUCE_SCATTER),
    )


_CALLS = {
    function: _call(function, kind, arguments)
    for functions, kind, arguments in (
        ("allreduce allreduce_ grouped_allreduce grouped_allreduce_", Kind.ALL_REDUCE, _REDUCES),
        ("allgather grouped_allgather", Kind.ALL_GATHER, "{x}"),
        ("broadcast broadcast_", Kind.BROADCAST, "{x}, {root}"),
        ("reducescatter grouped_reducescatter", Kind.REDUCE_SCATTER, _REDUCES),
        ("alltoall", Kind.ALL_TO_ALL, "{x}, torch.tensor({send_counts}, dtype=torch.int32)"),
    )
    for function in functions.split()
}
_CALLS["barrier"] = Call(Kind.BARRIER, "hvd.barrier({group})")
_CALLS["join"] = Call(
    Kind.JOIN, _CALLS["allreduce"].blocking, result=Result.RETURNED, afterwards="hvd.join()"
)


class Horovod(OnTensors):
    module = "horovod"
    install = "'horovod[pytorch]'"
    inspection = """\
import horovod, horovod.torch as hvd
built = ["gloo"] * bool(hvd.gloo_built()) + ["mpi"] * bool(hvd.mpi_built())
facts = {"version": horovod.__version__, "built": " ".join(built)}
"""
    calls = _CALLS
    reductions = {
        name: f"hvd.{name.title()}" for name in ("sum", "average", "min", "max", "product")
    }
    # Fused tensors are padded to 64 bytes.
    thresholds = (64, 64 << 10, _FUSION_BYTES // 2, _FUSION_BYTES)
    has_second_world = False
    wait = "hvd.synchronize({})"
    # The first rank to leave shuts Horovod down for all.
    teardown = 'hvd.allreduce(torch.ones(1), name="finished")'

    def __init__(self, variant: str = "") -> None:
        self._variant = variant
        self.name = f"horovod:{variant}".rstrip(":")

    def configure(self, python: str, ranks: int, facts: Mapping[str, str]) -> None:
        super().configure(python, ranks, facts)
        built = facts["built"].split()
        self._variant = self._variant or built[0]
        self.name = f"horovod:{self._variant}"
        if self._variant not in built:
            raise RankleError(
                f"the Horovod of {python} was built for {' and '.join(built)}: "
                f"reinstall it with HOROVOD_WITH_{self._variant.upper()}=1"
            )

    def setup(self, groups: Mapping[str, Sequence[int]]) -> str:
        lines = ["import torch", "import horovod.torch as hvd", ""]
        lines += [f"{name} = hvd.ProcessSet({list(ranks)})" for name, ranks in groups.items()]
        lines.append(f"hvd.init(process_sets=[{', '.join(groups)}])" if groups else "hvd.init()")
        return "\n".join([*lines, "rank, size = hvd.rank(), hvd.size()"])

    def group(self, variable: str | None) -> str:
        return f", process_set={variable}" if variable else ""

    def launch(self, script: str) -> Launch:
        variables = {"HOROVOD_FUSION_THRESHOLD": str(_FUSION_BYTES), "OMP_NUM_THREADS": "1"}
        if self._variant == "mpi":
            start = mpiexec(self.python, self.ranks)
            return Launch([*start.command, self.python, script], {**start.variables, **variables})
        hosts = "-np", str(self.ranks), "-H", f"localhost:{self.ranks}"
        options = *hosts, "--gloo", "--network-interface", "lo"
        command = [self.python, "-m", "horovod.runner.launch", *options, self.python, script]
        return Launch(command, {"GLOO_SOCKET_IFNAME": "lo", **variables})


FUZZ_BACKEND = Horovod
