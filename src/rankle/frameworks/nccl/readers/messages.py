"""NCCL's own log. The number in its square brackets is a CUDA device, never a rank."""

import re
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from functools import lru_cache

from rankle.frameworks.nccl.readers.ranks import world_ranks
from rankle.frameworks.nccl.warnings import WARNINGS
from rankle.knowledge import catalog
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.messages import NUMBER, RANK, pattern
from rankle.readers.reader import Line, TextReader

_WRITER = re.compile(r"(?<![\w.-])([\w.-]{0,255}):(\d{1,9}):\d{1,9} \[(-?\d{1,4})\] ", re.ASCII)
_WARN = pattern(r"NCCL WARN ")
_NOTICE = pattern(r"NCCL ATTN ")
"""In a warning's shape, but it is not NCCL's last error, and the call may well go on."""
_WARNINGS = [(each.name, pattern(each.pattern)) for each in WARNINGS]
_OWN_WORDS = tuple(trigger for each in WARNINGS for trigger in each.triggers)
_COMMON_WORDS = ("cuda failure", "wrong magic", "got completion ", "message truncated")
"""Other programs print these too."""
_UNWINDING = pattern(r"NCCL INFO \S{1,300}:\d{1,6} (?:\(\w{1,80}\) )?-> [1-8]\b")
_VERSION = pattern(r"NCCL version:? (\d{1,2}\.\d{1,3}\.\d{1,3})(?P<banner>[\w.-]{0,20}\+cuda)?")
_SETTING = pattern(r"\b(NCCL_\w{1,60}) set by environment to (\S{1,200})")
_INTERFACE = pattern(r"Bootstrap ?: Using (?:\[\d\])?(?P<name>[\w.-]{1,30}):(?P<address>[\w.:%]+)<")
_INIT = pattern(
    rf"comm (?P<comm>0x\w{{1,16}}) rank (?P<member>{RANK}) nranks (?P<size>{RANK}) "
    r"cudaDev (?P<device>\d{1,4})(?P<rest>.{0,250}?)- Init (?P<stage>START|COMPLETE)"
)
_BUS = pattern(r"busId ([0-9a-f]{1,9})\b")
_COMM_ID = pattern(r"commId (0x\w{1,16})")
_CALL = pattern(
    r"\b(?P<operation>[A-Za-z]{1,20}): opCount (?P<step>[0-9a-f]{1,16}) sendbuff \S+ recvbuff \S+ "
    rf"(?:acc \S+ )?count (?P<elements>{NUMBER}) datatype (?P<dtype>\d{{1,3}}) op \d+ "
    rf"root (?P<root>-?{RANK}) comm (?P<comm>0x\w{{1,16}}) \[nranks=(?P<size>{RANK})\]"
)
_SKIMMED = re.compile(rb":(\d{1,9}):\d+ \[\d+\] NCCL INFO (\w+): opCount [^m]*mm (\w+)")
_CALL_FIELDS = ("operation", "step", "elements", "dtype", "root")
_CALLS_KEPT = 64
_MOST_COMMUNICATORS = 20_000


@dataclass
class _Calls:
    """One process's collectives on one communicator. They are counted: opCount does not."""

    size: str
    from_the_start: bool
    issued: int = 0
    was_skimmed: bool = False
    is_shared: bool = False
    step: int = -1
    """The last opCount, of a send or a receive too."""
    first_jump: int | None = None
    """The first collective before which opCount rose by more than the lines account for."""
    latest: deque[tuple[int, tuple[str, ...]]] = field(
        default_factory=lambda: deque(maxlen=_CALLS_KEPT)
    )


@lru_cache(maxsize=64)
def _known_warning(words: str) -> tuple[str, re.Match[str]] | None:
    """A long log repeats a few warnings many times."""
    return next(((name, m) for name, shape in _WARNINGS if (m := shape.search(words))), None)


def _address(bus: int) -> str:
    """As the kernel writes it."""
    return f"{bus >> 20:04x}:{bus >> 12 & 0xFF:02x}:{bus >> 4 & 0xFF:02x}"


class NcclReader(TextReader):
    triggers = (
        *("nccl warn", "nccl version", " set by environment to", "- init start", "- init complete"),
        *("bootstrap : using", "bootstrap: using", ": opcount ", "nccl attn", *_OWN_WORDS),
    )
    bulk_trigger = ": opCount "

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._calls: dict[tuple[Origin, str], _Calls] = {}
        self._skimmed = Counter[tuple[int | None, str]]()
        """By pid and communicator, the collectives that have only been counted."""
        self._counted: dict[tuple[int | None, str], _Calls] = {}
        self._ids: dict[tuple[Origin, str], str] = {}
        self._origins: dict[tuple[Origin, str, str], Origin] = {}

    def read(self, line: Line) -> int:
        # Processes write over each other's lines, and each piece is its own writer's.
        text, wanted = line.text, 0
        writers = list(_WRITER.finditer(text))
        starts = [writer.start() for writer in writers] + [len(text)]
        if starts[0]:
            wanted = self._read_piece(text[: starts[0]], line.origin, line.number, None)
        for index, writer in enumerate(writers):
            outer = Origin(line.origin.source) if index else line.origin
            key = outer, writer[1], writer[2]
            if (origin := self._origins.get(key)) is None:
                origin = replace(outer, host=writer[1], pid=int(writer[2]))
                if len(self._origins) < _MOST_COMMUNICATORS:
                    self._origins[key] = origin
            piece = text[writer.end() : starts[index + 1]]
            wanted = max(wanted, self._read_piece(piece, origin, line.number, writer[3]))
        return wanted

    def skim(self, block: bytes) -> None:
        for (pid, operation, comm), count in Counter(_SKIMMED.findall(block)).items():
            is_collective = operation not in (b"Send", b"Recv")
            self._skimmed[int(pid), comm.decode()] += count * is_collective

    def _read_piece(self, text: str, origin: Origin, number: int, device: str | None) -> int:
        lowered = text.lower()
        if ": opcount " in lowered:
            self._read_call(text, origin, number)
        elif "- init " in lowered:
            self._read_init(text, origin, number)
        elif "set by environment" in lowered and (setting := _SETTING.search(text)):
            if (name := setting[1].upper()) in catalog.settings():
                value = setting[2].removesuffix(".")
                self.evidence.speaker(origin).settings[name] = value
                self.evidence.add_event("nccl.setting", origin, number, "", name=name, value=value)
        elif "nccl version" in lowered and (version := _VERSION.search(text)):
            self.evidence.speaker(origin).versions["nccl"] = version[1]
            fields = {"version": version[1], "banner": version["banner"]}
            self.evidence.add_event("nccl.version", origin, number, version[0], **fields)
        elif "using" in lowered and (interface := _INTERFACE.search(text)):
            fields = interface.groupdict() | {"host": origin.host}
            self.evidence.add_event("nccl.interface", origin, number, interface[0], **fields)
            self.evidence.add_place(origin, address=interface["address"])
        elif _UNWINDING.search(text):
            self.evidence.add_event("nccl.unwound", origin, number, "")
        else:
            return self._read_warning(text, origin, number, device)
        return 0

    def _read_warning(self, text: str, origin: Origin, number: int, device: str | None) -> int:
        warn = _WARN.search(text)
        mark = warn or _NOTICE.search(text)
        words = text[mark.end() :] if mark else text.rpartition("NCCL INFO ")[2]
        lowered = text.lower()
        if "retrying" in lowered:
            return 0
        may_be_known = warn or any(each in lowered for each in _OWN_WORDS)
        if may_be_known and (known := _known_warning(words)):
            name, match = known
            fields = match.groupdict()
            is_common = match[0].lower().startswith(_COMMON_WORDS)
            if is_common and not any(fields.values()) and "nccl" not in lowered:
                return 0
            if own := fields.pop("own", None):
                self.evidence.add_place(origin, address=own)
            fields |= {"name": name, "device": device}
            self.evidence.add_event("nccl.warning", origin, number, words, **fields)
            return 0
        if mark:
            kind, gist = "nccl.other" if warn else "nccl.notice", re.sub(r"\d+", "", words[:60])
            self.evidence.add_event(kind, origin, number, words, gist=gist)
        # The lines of an error's way up the stack follow, if it was one.
        return 3 if warn else 0

    def _read_init(self, text: str, origin: Origin, number: int) -> None:
        if not (init := _INIT.search(text)):
            return
        member, size = int(init["member"]), int(init["size"])
        named = _COMM_ID.search(init["rest"])
        is_split = "parent" in init["rest"].lower()
        if not is_split:
            speaker = self.evidence.speaker(origin)
            world_ranks(self.evidence).claim(speaker, member, size, int(init["device"]))
            bus = _BUS.search(init["rest"])
            self.evidence.add_place(origin, pid=origin.pid, bus=bus and _address(int(bus[1], 16)))
        key, identity = (origin, init["comm"]), named[1] if named and not is_split else None
        if init["stage"].upper() == "COMPLETE":
            # A new communicator may have the address of one that was destroyed.
            self._calls.pop(key, None)
            self._counted.pop((origin.pid, key[1]), None)
            if len(self._ids) < _MOST_COMMUNICATORS:
                self._ids[key] = identity or ""
        kind = f"nccl.init-{init['stage'].lower()}"
        self.evidence.add_event(kind, origin, number, "", member=member, size=size, id=identity)

    def _read_call(self, text: str, origin: Origin, number: int) -> None:
        if not (call := _CALL.search(text)):
            return
        key = origin, call["comm"]
        if (calls := self._calls.get(key)) is None:
            if len(self._calls) >= _MOST_COMMUNICATORS:
                return
            is_first = key in self._ids or call["step"] == "0"
            calls = self._calls[key] = _Calls(call["size"], is_first)
        self._catch_up(calls, origin.pid, call["comm"])
        step = int(call["step"], 16)
        if step > calls.step + 1 and calls.first_jump is None:
            calls.first_jump = calls.issued + 1
        calls.step = step
        if call["operation"].lower() not in ("send", "recv"):
            calls.issued += 1
            calls.latest.append((number, call.group(*_CALL_FIELDS)))

    def _catch_up(self, calls: _Calls, pid: int | None, comm: str) -> None:
        # Processes of two hosts may have both in common, and then the count is neither's.
        if (other := self._counted.setdefault((pid, comm), calls)) is not calls:
            calls.is_shared = other.is_shared = True
        if (pid, comm) in self._skimmed:
            calls.issued += self._skimmed.pop((pid, comm))
            calls.latest.clear()
            calls.was_skimmed = True

    def finish(self) -> None:
        kept = max(1, _MOST_COMMUNICATORS // max(1, len(self._calls)))
        for (origin, comm), calls in self._calls.items():
            self.evidence.speaker(origin)
            self._catch_up(calls, origin.pid, comm)
            is_miscounted = calls.is_shared and any(c.was_skimmed for c in self._counted.values())
            if is_miscounted or not (calls.from_the_start and calls.latest):
                continue
            shared = {"comm": comm, "size": calls.size, "id": self._ids.get((origin, comm)) or None}
            add = self.evidence.add_event
            add("nccl.issued", origin, calls.latest[-1][0], "", issued=calls.issued, **shared)
            latest = list(calls.latest)[-kept:]
            for index, (number, values) in enumerate(latest, calls.issued - len(latest) + 1):
                fields = dict(zip(_CALL_FIELDS, values, strict=True))
                if calls.first_jump is None or index < calls.first_jump:
                    fields["unbroken"] = "yes"
                add("nccl.call", origin, number, "", index=index, comm=comm, **fields)
