"""What Ray adds to its workers' output, and what it says of workers and nodes that have died."""

import re

from rankle.readers.evidence import Origin
from rankle.readers.messages import RANK, MessageReader, message
from rankle.readers.reader import Line

_IP = r"[\w.:\[\]]{1,60}"
_PID = r"(?P<pid>\d{1,9})"


class RayReader(MessageReader):
    messages = (
        message("ray.folded", "x across cluster", r"repeated \d{1,9}x across cluster", once=True),
        message(
            "ray.worker",
            " world_rank=",
            rf"ip=(?P<ip>{_IP}), pid={_PID}\) world_rank=(?P<rank>{RANK})",
        ),
        message("ray.killed", "due to the node running low on memory"),
        message("ray.killed", "killed due to memory pressure"),
        message(
            "ray.memory",
            "memory on the node (ip: ",
            rf"Memory on the node \(IP: (?P<ip>{_IP}),(?:.{{0,500}}?\bpid={_PID})?.{{0,300}}? "
            r"(?P<used>[\d.]{1,12}GB)(?: used)? / (?P<total>[\d.]{1,12}GB)",
        ),
        message(
            "ray.node",
            "has been marked dead",
            rf"(?:(?:address|ip): (?P<ip>{_IP}) .{{0,200}}?)?has been marked dead",
        ),
        message("ray.node", "because its node has died"),
        message(
            "ray.died",
            "worker pid: ",
            rf"Worker IP address: (?P<ip>{_IP}) .{{0,60}}?Worker PID: {_PID} "
            r"Worker exit type: SYSTEM",
        ),
        message("ray.guess", "there are some potential root causes", once=True),
    )

    def found(self, kind: str, match: re.Match[str], line: Line) -> None:
        source = line.origin.source
        if kind == "ray.worker":
            worker = Origin(source, int(match["rank"]), host=match["ip"], pid=int(match["pid"]))
            self.evidence.add_place(worker, pid=match["pid"])
        elif kind == "ray.folded":
            super().found(kind, match, line)
        else:
            text, fields = line.raw[match.start() :], match.groupdict()
            # The driver hears of it after the peers have.
            origin = Origin(source, tag="Ray", host=fields.get("ip") or "")
            self.evidence.add_event(kind, origin, line.number, text, afterwards="yes", **fields)


TEXT_READERS = (RayReader,)
LINE_PREFIXES = (
    rf"\((?P<tag>(?:[\w.:=-]{{1,80}} ){{0,3}}pid={_PID}(?:, ip=(?P<host>{_IP}))?)\) ?",
    r"\((?P<tag>raylet|gcs_server|autoscaler[^)]{0,20})(?:, ip=[\w.:]+)?\) ",
)
TRACEBACK_RELAYS = (rf"\bray::\S+ \(pid={_PID}, ip=(?P<host>{_IP})",)
