"""Horovod's errors, its stall inspector's reports, and its trace."""

import re
from collections import defaultdict

from rankle.readers.evidence import Evidence, Origin
from rankle.readers.exits import ID, STATUS, ExitReader
from rankle.readers.messages import RANK, VERSION, MessageReader, message, pattern
from rankle.readers.reader import Line, TextReader


class HorovodReader(MessageReader):
    package = "horovod"
    messages = (
        message("horovod.version", "horovod version", rf"Horovod version: v?{VERSION}"),
        message("horovod.mismatch", ": one rank ", r"Mismatched (?P<what>[^:]{1,60}): One rank"),
        message("horovod.shutdown", "horovod has been shut down"),
    )


_WARNING = pattern(r"waiting for remainder of ranks(?: for more than (\d{1,9}) seconds)?")
_HEADER = pattern(r"(?<!\[)(?:Stalled ops|Stalled ranks|Missing ranks):")
_BY_TENSOR = pattern(r"\[(missing|ready) ranks: ([\d,\s]{1,8000})\]")
_BY_RANK = pattern(rf"(?<![\w.])({RANK})!?: \[([\w/.:,;\s-]{{1,4000}})(?:\]|$)(?!\S| \S)")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d")
_LINES_BETWEEN_ROWS = 4
_MOST_TENSORS = 6
_MOST_READY_SETS = 64
_LARGEST_OLD_JOB = 4096


class StallReader(TextReader):
    """Keeps the last report that has rows: an earlier stall may have ended."""

    triggers = (
        *("remainder of ranks", "stalled ops:", "stalled ranks:"),
        *("missing ranks:", "[ready ranks:"),
    )

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._start: Line | None = None
        self._seconds: str | None = None
        self._missing: dict[int, list[str]] = defaultdict(list)
        self._ready: dict[frozenset[int], str] = {}
        self._is_new = False

    def read(self, line: Line) -> int:
        raw = line.raw
        if warning := _WARNING.search(raw):
            self._start, self._seconds, self._is_new = line, warning[1], True
        if header := _HEADER.search(raw):
            self._is_new, raw = True, raw[header.end() :]
        if is_row := self._read_by_tensor(raw) or self._read_by_rank(raw):
            self._start = self._start or line
        return _LINES_BETWEEN_ROWS if warning or header or is_row else 0

    def _begin_row(self) -> None:
        if self._is_new:
            self._missing.clear()
            self._ready.clear()
            self._is_new = False

    def _read_by_tensor(self, raw: str) -> bool:
        start = 0
        for row in _BY_TENSOR.finditer(raw):
            self._begin_row()
            words = raw[start : row.start()].split()
            tensor = re.sub(r"^.*<std(?:out|err)>:", "", words[-1][-200:]) if words else "?"
            ranks = frozenset(map(int, re.findall(rf"(?<!\d){RANK}", row[2], re.ASCII)))
            if row[1].lower() == "missing":
                self._add(tensor, ranks)
            elif len(self._ready) < _MOST_READY_SETS:
                self._ready.setdefault(ranks, tensor)
            start = row.end()
        return bool(start)

    def _read_by_rank(self, raw: str) -> bool:
        if not (row := _BY_RANK.search(raw)) or _TIMESTAMP.match(row[2]):
            return False
        self._begin_row()
        self._missing[int(row[1])] = row[2].replace(",", " ").split()
        return True

    def _add(self, tensor: str, ranks: frozenset[int]) -> None:
        for rank in ranks:
            if len(self._missing[rank]) <= _MOST_TENSORS:
                self._missing[rank].append(tensor)

    def finish(self) -> None:
        if not (line := self._start):
            return
        # The oldest releases list who is ready. Ranks above the highest of those stay unknown.
        highest = max((rank for ranks in self._ready for rank in ranks), default=0)
        for ranks, tensor in self._ready.items() if highest < _LARGEST_OLD_JOB else ():
            self._add(tensor, frozenset(range(highest + 1)) - ranks)
        add = self.evidence.add_event
        add("horovod.stall", line.origin, line.number, line.text, seconds=self._seconds)
        for rank, names in self._missing.items():
            whole = [name for name in names[:_MOST_TENSORS] if name != "..."]
            shown = [name if len(name) < 48 else f"{name[:12]}...{name[-33:]}" for name in whole]
            more = "yes" if len(shown) < len(names) else None
            fields = {"member": rank, "tensors": " ".join(shown), "more": more}
            add("horovod.missing", line.origin, line.number, "", **fields)


_STEP = pattern(r"\]: (Enqueued|Finished performing) ([^\s,;]{1,100})")


class TraceReader(TextReader):
    """HOROVOD_LOG_LEVEL=trace. The rank inside the line may be a process set's, and is not used."""

    triggers = ("]: enqueued ", "]: finished performing ")

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._steps: dict[Origin, dict[str, str]] = defaultdict(dict)
        self._last_line = 0

    def read(self, line: Line) -> int:
        if "operations.cc" in line.raw and (step := _STEP.search(line.raw)):
            name = "enqueued" if step[1].lower() == "enqueued" else "finished"
            self._steps[line.origin][name] = step[2]
            self._last_line = line.number
        return 0

    def finish(self) -> None:
        for origin, steps in self._steps.items():
            self.evidence.add_event("horovod.trace", origin, self._last_line, "", **steps)


class HorovodrunReader(ExitReader):
    """Its prefixes and its last words are those of mpirun."""

    triggers = ("exit with status code",)

    def _exited(self, line: Line, match: re.Match[str]) -> None:
        self.end(Origin(line.origin.source, int(match[1])), line.number, int(match[2]))

    rules = ((rf"Process {ID} exit with status code {STATUS}", _exited),)


TEXT_READERS = (HorovodrunReader, HorovodReader, StallReader, TraceReader)
