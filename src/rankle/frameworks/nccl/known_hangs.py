"""Hangs that NCCL has fixed. A version that matches is a lead, never a diagnosis."""

import re
from dataclasses import dataclass

_RELEASES_BACK = 2
"""Release notes rarely name the first bad release, so a bug is assumed to be this recent."""


@dataclass(frozen=True)
class KnownHang:
    fixed_in: str
    condition: str
    """It follows the words 'a hang'."""
    commit: str
    """The release commit in github.com/NVIDIA/nccl whose message lists the fix."""
    workaround: str = ""
    since: str = ""

    @property
    def source(self) -> str:
        return f"github.com/NVIDIA/nccl/commit/{self.commit}"


_MIXED = "between hosts with different kinds of CPU"
KNOWN_HANGS = (
    KnownHang(
        "2.4.6", "late in long jobs", "f40ce73e", "set NCCL_LL_THRESHOLD=0 on every rank", "2.4.0"
    ),
    KnownHang("2.8.3", "in LL128 after 2^31 steps", "920dbe5b", "set NCCL_PROTO=^LL128"),
    KnownHang("2.8.3", "from mismatched protocols", "920dbe5b", "set one NCCL_PROTO everywhere"),
    KnownHang("2.8.4", "in uneven sends and receives", "911d61f2"),
    KnownHang("2.9.9", "in sends and receives on cube-mesh topologies", "3fec2fa5"),
    KnownHang("2.10.3", "while connecting cube-mesh topologies", "7e515921"),
    KnownHang("2.12.12", "on cube-mesh topologies", "7aa1c46f"),
    KnownHang("2.15.5", "in threaded set-up, or in interleaved graph captures", "cb111f76"),
    KnownHang("2.15.5", "in LL128 on two H100s", "cb111f76", "set NCCL_PROTO=^LL128"),
    KnownHang("2.18.1", "in uneven all-to-all", "d97a32fa"),
    KnownHang(
        "2.18.3", "with CollNet, bfloat16 and fewer NICs than GPUs", "ea383122", "", "2.18.1"
    ),
    KnownHang("2.20.3", "while connecting an all-to-all", "b6475625"),
    KnownHang("2.21.5", "when ranks differ on crossNic", "ab2b89c4", "set one NCCL_CROSS_NIC"),
    KnownHang("2.22.3", _MIXED, "178b6b75", "set NCCL_NET_OVERHEAD=1000 on every rank", "2.18.1"),
    KnownHang("2.24.3", _MIXED, "6aae3792", since="2.22.3"),
    KnownHang("2.26.2", "on mixed hardware, in an abort, or after a plugin's error", "f44ac759"),
    KnownHang("2.26.5", "in all-to-all on multi-node NVLink", "3000e3c7"),
    KnownHang("2.27.3", "in all-to-all above 80 ranks", "72d24320", since="2.26.5"),
    KnownHang("2.28.9", "between the main and proxy threads at large scale", "dbc86fd0"),
    KnownHang("2.29.2", "on GB200 or GB300 with CX8 and GPUDirect RDMA off", "ebd1e929"),
    KnownHang("2.29.3", "on ARM", "25368a7f"),
)


def _parts(version: str) -> tuple[int, ...]:
    match = re.match(r"([0-9]{1,3})\.([0-9]{1,3})\.([0-9]{1,3})", version)
    return tuple(map(int, match.groups())) if match else ()


def hangs_in(version: str) -> list[KnownHang]:
    """Those that this version of NCCL may have, the soonest fixed first."""

    def may_have(hang: KnownHang) -> bool:
        fixed = _parts(hang.fixed_in)
        first = _parts(hang.since) or (fixed[0], fixed[1] - _RELEASES_BACK)
        return first <= _parts(version) < fixed

    return list(filter(may_have, KNOWN_HANGS))
