"""What PyTorch's NCCL watchdog prints. A `member` is a rank within its process group."""

import re
from dataclasses import replace

from rankle.model.snapshot import DEFAULT_GROUP
from rankle.readers.evidence import Origin
from rankle.readers.messages import NUMBER, RANK, MessageReader, message, pattern
from rankle.readers.reader import Line

_WHO = pattern(
    rf"\[(?:PG (?:ID )?(?P<id>{RANK}) ?)?(?:PG GUID (?P<guid>\w{{1,64}}) ?)?"
    rf"(?:(?<!\[)\((?P<name>[^()]{{0,80}})\) ?)?Rank (?P<member>{RANK})\](?!:)"
)
_NCCL2 = rf"\[TC\]\[rank=(?P<member>{RANK})\]\[name=(?P<group>[^\]]{{0,80}})\] "
"""The newer back end's header. Its lines give neither the operation nor its number."""
_PREFIX = pattern(rf"\[rank({RANK})\]:")
_LOOK_BACK = 500
_MEMBERS = r"\[(?P<members>\d[\d,\s]{0,8000})\]"
_DESYNC = "torch.desync."


class WatchdogReader(MessageReader):
    messages = (
        message(
            "torch.timeout",
            "caught collective operation time",
            r"(?:Watchdog )?caught collective operation time(?:out)?(?:: WorkNCCL\("
            rf"(?:SeqNum=(?P<sequence>{NUMBER}), ?)?(?:OpType=(?P<operation>\w{{1,40}}), ?)?"
            rf"(?:NumelIn=(?P<elements>{NUMBER}), ?NumelOut={NUMBER}, ?)?"
            rf"(?:TensorShape=[^=]{{0,200}}, ?)?(?:Timeout\(ms\)=(?P<limit>{NUMBER})\))?)?",
        ),
        message(
            "torch.timeout",
            "] operation timed out after",
            rf"{_NCCL2}Operation timed out after (?P<limit>{NUMBER}) ms",
        ),
        message(
            "torch.timeout",
            "aborting process on rank",
            rf"{_NCCL2}Aborting process on rank {RANK} due to timeout",
        ),
        message("torch.timeout", "nccl operation timed out"),
        message(
            "torch.status",
            "last enqueued",
            rf"(?:(?:work|sequence id): (?P<sequence>{NUMBER}),? (?:PG status: )?)?"
            rf"last enqueued (?:NCCL )?work: (?P<enqueued>-?{NUMBER}), "
            rf"(?:last started (?:NCCL )?work: (?P<started>-?{NUMBER})(?: ?\(\w{{0,40}}\))?, )?"
            rf"last completed (?:NCCL )?work: (?P<completed>-?{NUMBER})",
        ),
        message("torch.watchdog-stuck", "watchdog got stuck for"),
        message("torch.gil", "could not acquire gil within"),
        message("torch.teardown", "some nccl operations have failed or timed out", once=True),
        message("torch.teardown", "taking the entire process down", once=True),
        message(
            _DESYNC + "inside",
            "finish collective #",
            rf"{_MEMBERS} joined but didn.t finish collective #(?P<sequence>{NUMBER})",
        ),
        message(
            _DESYNC + "absent",
            "join collective #",
            rf"{_MEMBERS} finished collective #\d+, but didn.t join collective "
            rf"#(?P<sequence>{NUMBER})",
        ),
        message(_DESYNC + "absent", "are the lagging ranks", rf"{_MEMBERS} are the lagging ranks"),
    )
    timeouts = ("torch.timeout",)

    def found(self, kind: str, match: re.Match[str], line: Line) -> None:
        fields, origin = match.groupdict(), line.origin
        if kind.startswith(_DESYNC):
            # '[3] finished' reads as a launcher's prefix, so the line's origin is not to be used.
            origin = Origin(origin.source)
        else:
            # Ranks write over each other's lines: the nearest header is this message's own.
            head = line.raw[max(0, match.start() - _LOOK_BACK) : match.start()]
            headers = list(_WHO.finditer(head))
            own = head[headers[-2].end() :] if len(headers) > 1 else head
            is_quoted = "terminated with exception" in own[:80].lower()
            if prefixes := _PREFIX.findall(own):
                origin = replace(origin, rank=int(prefixes[-1]))
            elif len(headers) > 1 and _PREFIX.search(head) and not is_quoted:
                origin = Origin(origin.source)
            if "group" in fields:
                fields["group"] = fields["group"] or "?"
            elif headers:
                # The exception that ends the process quotes the time-out after a fuller header.
                header = headers[-2] if len(headers) > 1 and is_quoted else headers[-1]
                fields |= {"member": headers[-1]["member"], "group": _group(header, origin)}
            if fields.get("group") == DEFAULT_GROUP:
                self.evidence.link(origin, int(fields["member"]))
        self.evidence.add_event(kind, origin, line.number, match[0], **fields)


def _group(header: re.Match[str], origin: Origin) -> str | None:
    """A GUID names a group on all its ranks. An id is each process's own count, except for 0.

    A group in which rank N is member N holds all lower ranks, so there the id names it too.
    """
    if (header["name"] or "").lower() == "default_pg":
        return DEFAULT_GROUP
    if header["guid"] or header["id"] in (None, DEFAULT_GROUP):
        name: str | None = header["guid"] or header["id"]
        return name
    return f"id {header['id']}" if origin.rank == int(header["member"]) else "?"
