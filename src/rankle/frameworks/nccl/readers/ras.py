"""Saved reports of NCCL's RAS subsystem (`ncclras`), as text and as JSON."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec

from rankle.frameworks.nccl.warnings import RESULTS
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.messages import NUMBER, RANK, pattern
from rankle.readers.reader import Line, TextReader

_TOTALS = pattern(rf"^\s*(?:{RANK}\s+){{2,4}}({RANK})\s*$")
_GROUP_ROW = pattern(rf"^\s*({RANK})\s+{RANK}\s+\S+\s+\S+\s+({RANK})\s+{RANK}\s+[A-Z]")
_SECTION = pattern(rf"#({RANK})-{RANK} \((\w{{1,32}})\) [A-Z]")
_COUNTS = pattern(r"have different (\w{1,30}) operation counts")
_CAMP = pattern(
    rf"(?:(?<!\d)(?P<many>{RANK}) ranks have|Rank (?P<one>{RANK}) has) "
    rf"(?:launched up to operation (?P<count>{NUMBER})|not launched any)"
)
_MEMBER = pattern(rf"Rank ({RANK}) -- (?:GPU|\[process)")
_MISSING = pattern(r"The missing ranks?: ([\d,\s]{1,2000})")
_SILENT = pattern(r"Missing communicator data from \d+ (rank|job)|considered (dead)")
_PROCESS = pattern(r"Process \d{1,9} on node \S{1,100}(?= managing)")
_STAGE = pattern(rf"\b(Initialization|Asynchronous) errors? on {RANK} rank")
_ERROR = pattern(
    rf"(?:(?<!\d)(?P<many>{RANK}) ranks|Rank (?P<one>{RANK})) reported "
    r"(?P<error>[a-z][a-z\s]{1,40}?)(?: --|\s*$)"
)
_OWNER = pattern(r"GPU .{1,40} managed by process \d{1,9} on node \S{1,100}")
_RESULT_OF = {words.lower(): result for result, words in RESULTS.items()}
_STAGES = {"init_state": "initialization", "async_error": "asynchronous"}
_NO_ERROR = (0, 7)
"""ncclSuccess and ncclInProgress."""
_MOST_LISTED = 32


@dataclass
class _Camp:
    size: int = 0
    members: list[int] = field(default_factory=list)


def _add_counts(
    evidence: Evidence, origin: Origin, line: int, camps: dict[int, _Camp], **fields: object
) -> None:
    """RAS lists only the small camps, which may be those ahead, so the rest is worked out."""
    if len(camps) < 2:
        return
    size, last = sum(camp.size for camp in camps.values()), camps[min(camps)]
    behind = last.members
    others = {member for camp in camps.values() if camp is not last for member in camp.members}
    if not behind and last.size <= _MOST_LISTED and len(others) == size - last.size:
        behind = [member for member in range(size) if member not in others]
    fields |= {"low": min(camps), "high": max(camps), "size": size, "behind": last.size}
    members = " ".join(map(str, sorted(behind))) if len(behind) <= _MOST_LISTED else ""
    evidence.add_event("ras.counts", origin, line, "", members=members, **fields)


class RasReader(TextReader):
    triggers = (
        *(") (total)", ")  (total)", ")    (total)", "per comm  per node", "per comm per node"),
        *(") mismatch", ") incomplete", " operation counts", "launched up to operation"),
        *("missing communicator data", "considered dead ("),
        *(f"{stage} {word} on " for stage in _STAGES.values() for word in ("error", "errors")),
    )

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._gpus: int | None = None
        self._sizes: dict[str, int] = {}
        self._group = self._comm = self._operation = self._silence = self._stage = ""
        self._error: dict[str, object] = {}
        self._camps: dict[int, _Camp] = {}
        self._line: Line | None = None

    def read(self, line: Line) -> int:
        text = line.text
        is_under_totals = self._line and "(total)" in self._line.text.lower()
        self._line = line if text.strip() else self._line
        if "(total)" in text.lower() or "per comm" in text.lower():
            self._end_section()
        elif is_under_totals and (totals := _TOTALS.match(text)):
            self._gpus = int(totals[1])
        elif row := _GROUP_ROW.match(text):
            self._sizes[row[1]] = int(row[2])
            self.evidence.add_event("ras.report", Origin(line.origin.source), line.number, "")
        elif section := _SECTION.search(text):
            self._end_section()
            self._group, self._comm = section[1], section[2]
        elif counts := _COUNTS.search(text):
            self._end_section()
            self._operation = counts[1]
        elif camp := _CAMP.search(text):
            members = [int(camp["one"])] if camp["one"] else []
            self._camps[int(camp["count"] or 0)] = _Camp(int(camp["many"] or 1), members)
        elif stage := _STAGE.search(text):
            self._end_section()
            self._stage = stage[1].lower()
        elif self._stage and (error := _ERROR.search(text)):
            result = _RESULT_OF.get(" ".join(error["error"].lower().split()))
            self._error = {"result": result, "reporters": error["many"] or 1}
            self._add_error(line, error["one"])
        elif self._error and (member := _MEMBER.search(text)):
            self._add_error(line, member[1])
        elif silent := _SILENT.search(text):
            self._end_section()
            self._silence = (silent[1] or silent[2]).lower()
            self._add_silent(line)
        elif process := _PROCESS.search(text):
            self._add_silent(line, process=process[0])
        elif member := _MEMBER.search(text) or _MISSING.search(text):
            numbers = [int(word[:8]) for word in member[1].replace(",", " ").split()]
            if self._camps:
                self._camps[next(reversed(self._camps))].members += numbers
            elif self._silence == "rank":
                size = self._sizes.get(self._group)
                for number in numbers:
                    self._add_silent(line, member=number, size=size, gpus=self._gpus)
        else:
            return 0
        return 8

    def _add_error(self, line: Line, member: str | None) -> None:
        owner, size = _OWNER.search(line.text), self._sizes.get(self._group)
        fields = {"comm": self._comm, "stage": self._stage, "size": size, "gpus": self._gpus}
        where = {"member": member, "process": owner[0] if owner else None}
        origin = Origin(line.origin.source)
        self.evidence.add_event(
            "ras.error", origin, line.number, "", **fields, **where, **self._error
        )

    def _add_silent(self, line: Line, **fields: object) -> None:
        if self._silence:
            fields = {"dead": "yes" if self._silence == "dead" else None, **fields}
            origin = Origin(line.origin.source)
            self.evidence.add_event("ras.silent", origin, line.number, line.text, **fields)

    def _end_section(self) -> None:
        if line := self._line:
            fields = {"comm": self._comm, "operation": self._operation, "gpus": self._gpus}
            origin = Origin(line.origin.source)
            _add_counts(self.evidence, origin, line.number, self._camps, **fields)
        self._camps, self._error, self._silence, self._stage = {}, {}, "", ""

    def finish(self) -> None:
        self._end_section()


class _Rank(msgspec.Struct):
    rank: int
    host: str = ""
    pid: int = 0
    collective_counts: dict[str, int] = {}
    status: dict[str, Any] = {}


class _Communicator(msgspec.Struct):
    hash: str
    size: int
    ranks: list[_Rank] = []
    missing_ranks: list[_Rank] = []


class _Report(msgspec.Struct):
    communicators: list[_Communicator]


def _add_errors(evidence: Evidence, origin: Origin, comm: _Communicator, gpus: int) -> None:
    alike: dict[tuple[str, int], list[_Rank]] = defaultdict(list)
    for each in comm.ranks:
        for key, stage in _STAGES.items():
            if isinstance(result := each.status.get(key), int) and result not in _NO_ERROR:
                alike[stage, result].append(each)
    for (stage, result), ranks in alike.items():
        shared = {"comm": comm.hash, "stage": stage, "size": comm.size, "gpus": gpus}
        shared |= {"result": result, "reporters": len(ranks)}
        for each in ranks:
            process = f"process {each.pid} on node {each.host}"
            evidence.add_event(
                "ras.error", origin, 0, "", member=each.rank, process=process, **shared
            )


def read_json(document: object, origin: Origin, evidence: Evidence) -> bool:
    try:
        communicators = msgspec.convert(document, _Report).communicators
    except (msgspec.ValidationError, ValueError):
        return False
    origin = Origin(origin.source)
    evidence.add_event("ras.report", origin, 0, "")
    processes = {(r.host, r.pid) for comm in communicators for r in comm.ranks + comm.missing_ranks}
    gpus = max([len(processes), *(comm.size for comm in communicators)])
    for comm in communicators:
        for each in comm.missing_ranks:
            fields = {"member": each.rank, "size": comm.size, "gpus": gpus}
            dead = "yes" if each.status.get("considered_dead") else None
            process = f"Process {each.pid} on node {each.host}"
            evidence.add_event("ras.silent", origin, 0, "", dead=dead, process=process, **fields)
        _add_errors(evidence, origin, comm, gpus)
        by_operation: dict[str, dict[int, _Camp]] = defaultdict(lambda: defaultdict(_Camp))
        for each in comm.ranks:
            for operation, count in each.collective_counts.items():
                by_operation[operation][count].size += 1
                by_operation[operation][count].members.append(each.rank)
        for operation, camps in by_operation.items():
            _add_counts(evidence, origin, 0, camps, comm=comm.hash, operation=operation, gpus=gpus)
    return True
