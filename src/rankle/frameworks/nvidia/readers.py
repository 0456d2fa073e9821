"""What NVIDIA's driver writes to the kernel's log, and what `nvidia-smi` says of a lost GPU."""

from rankle.readers.messages import message
from rankle.readers.node_lines import NodeReader

_BUS = r"[0-9a-f]{0,4}?(?P<bus>[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})"


class DriverReader(NodeReader):
    messages = (
        message(
            "nvidia.xid",
            "nvrm: xid",
            rf"NVRM: Xid \((?:PCI:)?{_BUS}[^)]{{0,40}}\): (?P<xid>\d{{1,3}}),"
            r"(?: pid=(?P<pid>\d{1,9}))?(?:.{0,120}?(?P<mild>Nonfatal)"
            r"|.{0,120}?caused by previous Xid (?P<previous>\d{1,3})"
            r"|.{0,120}? to 0x\w+ \((?P<recovery>[^)]{1,40})\))?",
        ),
        message(
            "nvidia.lost",
            "has fallen off the bus",
            rf"NVRM: GPU (?:at )?{_BUS}\S{{0,4}} (?:GPU )?has fallen off the bus",
        ),
        message("nvidia.lost", "nvrm: the nvidia gpu ", rf"NVRM: The NVIDIA GPU {_BUS}\.\d\s*$"),
        message(
            "nvidia.lost",
            "unable to determine the device handle",
            rf"Unable to determine the device handle for GPU ?(?:\d{{1,2}}: )?{_BUS}",
        ),
        message("nvidia.switch", ": sxid (", r"SXid \([^)]{1,30}\): (?P<xid>\d{1,6}), Fatal"),
    )


TEXT_READERS = (DriverReader,)
