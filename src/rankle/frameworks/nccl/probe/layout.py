"""Where things lie in NCCL's `struct ncclComm` (include/comm.h), in NVIDIA's wheels for x86-64.

`scripts/check-wheels` holds this table against a wheel, and prints the row that it lacks.
"""

from typing import NamedTuple

LIBRARIES = r"lib(nccl|torch_cuda)(-\w+)?\.so"
"""Some builds of PyTorch link NCCL in, and a wheel's own copy has a hash in its name."""
SYMBOLS = "ncclComms", "nNcclComms"
"""From 2.24: a pointer to the array of pointers, in which any may be null, and its length."""
BANNER = "NCCL version "
MAGIC = 0x0280028002800280
"""The first word of a communicator, and the last."""
COLLECTIVES = 5


class Layout(NamedTuple):
    hash: int
    rank: int
    """The size follows it."""
    gpu: int
    """`nvmlDev`."""
    bus: int
    error: int
    launched: int
    end_magic: int
    by_kind: bool = True
    """Before 2.26 only a profiler fills `seqNumber`, so `launched` is `collOpCount`, a total."""


LAYOUTS = {
    "2.24.3": Layout(246944, 246952, 246964, 246984, 248500, 247224, 252616, by_kind=False),
    "2.26.2": Layout(492720, 492728, 492740, 492760, 494404, 501008, 506744),
    "2.27.3": Layout(1066160, 1066168, 1066180, 1066200, 1067844, 1074512, 1080312),
    "2.27.5": Layout(1066160, 1066168, 1066180, 1066200, 1067844, 1074512, 1080312),
    "2.28.9": Layout(1066184, 1066192, 1066204, 1066224, 1069044, 1075728, 1082960),
    "2.29.7": Layout(1181392, 1181400, 1181412, 1181432, 1184252, 1191544, 1199584),
    "2.30.7": Layout(1181416, 1181424, 1181436, 1181456, 1184292, 1191576, 1199736),
    "2.32.3": Layout(1181408, 1181416, 1181428, 1181448, 1185144, 1193800, 1196528),
    # It has no DWARF. These are the operands in `ncclCommsCompare`, `commAlloc`,
    # `ncclCommGetAsyncError`, `ncclProfilerStartTaskEvents` and `CommCheck`, beside 2.32.3's.
    "2.32.7": Layout(1183520, 1183528, 1183540, 1183560, 1188008, 1196696, 1202512),
}
