"""ThreadSanitizer's reports."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from rankle.frameworks.sanitizers import OPENMP_LIBRARY
from rankle.knowledge import glibc, sanitizers
from rankle.model.events import Event
from rankle.model.threads import Frame
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.reader import Line, TextReader

SIDES = ("first", "second")
Instrumented = Callable[[str], bool | None]
"""Whether the library at a path was built with the sanitizer, if that can be told."""

_HEADER = re.compile(r"WARNING: ThreadSanitizer: (.{1,100}?)(?: \(pid=\d+\)|$)")
_SUMMARY = re.compile(
    r"SUMMARY: ThreadSanitizer: ([a-zA-Z -]{1,60}?(?: \([a-z /]{1,40}\))?) (\S*[:+/]\S*) in (.+)"
)
_THREAD = r"(?P<thread>main thread|thread T\d{1,9})"
_ACCESS = re.compile(
    r"(?:previous )?(?P<action>(?:atomic )?(?:read|write))(?: of size \d+)? at \S+ by " + _THREAD,
    re.IGNORECASE,
)
_ACQUISITION = re.compile(
    r"Mutex \w+ (?P<action>acquired) here while holding .{1,40} in " + _THREAD
)
_LOCATION = re.compile(r"Location is (.{1,200}?)(?: at 0x| allocated by| created by|\.?$)")
_OTHER_STACK = re.compile(r"(?:Thread T\d|Mutex M\d|As if synchronized|and:)")
_FRAME = re.compile(r"#(\d{1,4}) +(?:0x[0-9a-f]+ +(?:in )?)?(.+)")
_MODULE = re.compile(r" ?\((/[^()]+|[^()\s]+)\+0x[0-9a-f]+\)$")
_POSITION = re.compile(r"(\S+?):(\d{1,9})(?::\d+)?")
_LONGEST_FRAME = 2000
_MOST_FRAMES = 64
_MOST_OPEN = 4096
_PATIENCE = 200
"""Lines of other output that may come between two lines of a report."""


@dataclass
class _Access:
    action: str = ""
    thread: str = ""
    frames: list[Frame] = field(default_factory=list)

    def fields(self, side: str, instrumented: Instrumented) -> dict[str, object]:
        own = next((f for f in self.frames if not sanitizers.is_runtime(f)), Frame(""))
        # Instrumented code reports its own accesses. Other code shows only through a library call.
        through_call = bool(self.frames) and sanitizers.is_runtime(self.frames[0])
        modules = [own.library] if own.library else [f.library for f in self.frames[1:]]
        unseen = [path for path in modules if path and instrumented(path) is False]
        is_unseen = through_call and unseen and len(unseen) == len(modules)
        values = {
            "action": self.action,
            "thread": self.thread,
            "innermost": glibc.short_name(self.frames[0].function) if self.frames else None,
            "function": glibc.short_name(own.function),
            "file": own.file or own.library,
            "line": own.line,
            "uninstrumented": unseen[0].rpartition("/")[2] if is_unseen else None,
            "openmp": any(OPENMP_LIBRARY.search(glibc.library_name(f)) for f in self.frames),
        }
        return {f"{side}_{name}": value for name, value in values.items() if value}


@dataclass
class _Report:
    problem: str
    header: Line
    last_line: int
    accesses: list[_Access] = field(default_factory=list)
    stack: list[Frame] | None = None
    """The stack that the next frame belongs to, if it is one that matters."""
    location: str | None = None


class RaceReader(TextReader):
    triggers = ("threadsanitizer:",)

    def __init__(self, evidence: Evidence, instrumented: Instrumented = lambda _: None) -> None:
        super().__init__(evidence)
        self._instrumented = instrumented
        self._open: dict[Origin, _Report] = {}

    def read(self, line: Line) -> int:
        text, report = line.text.strip(), self._open.get(line.origin)
        if header := _HEADER.search(text):
            self._close(line.origin)
            if len(self._open) >= _MOST_OPEN:
                self.finish()
            self._open[line.origin] = _Report(header[1], line, line.number)
            return _PATIENCE
        if "SUMMARY: ThreadSanitizer" in text:
            if not report and (summary := _SUMMARY.search(text[:_LONGEST_FRAME])):
                # All that a search of the log has left of a report.
                access = _Access(frames=[_frame(f"{summary[3]} {summary[2]}")])
                self._open[line.origin] = _Report(summary[1], line, line.number, [access])
            self._close(line.origin)
        elif report and line.number - report.last_line > _PATIENCE:
            self._close(line.origin)
        elif report and _continues(report, text):
            report.last_line = line.number
            return _PATIENCE
        return 0

    def finish(self) -> None:
        for origin in list(self._open):
            self._close(origin)

    def _close(self, origin: Origin) -> None:
        if report := self._open.pop(origin, None):
            fields: dict[str, object] = {"problem": report.problem, "location": report.location}
            for side, access in zip(SIDES, report.accesses, strict=False):
                fields |= access.fields(side, self._instrumented)
            header = report.header
            self.evidence.add_event("tsan.report", origin, header.number, header.text, **fields)


def events_in(
    text: str, pid: int, rank: int | None, instrumented: Instrumented
) -> tuple[Event, ...]:
    """From a log that holds one process's reports and nothing else."""
    evidence, origin = Evidence(), Origin("ThreadSanitizer's log", rank, pid=pid)
    reader = RaceReader(evidence, instrumented)
    for number, line in enumerate(text.splitlines(), 1):
        reader.read(Line(line, line, number, origin, lambda *_: []))
    reader.finish()
    return evidence.snapshot().events


def _continues(report: _Report, text: str) -> bool:
    if frame := _FRAME.match(text):
        if report.stack is None and report.last_line == report.header.number:
            # A misused mutex has its stack right under the header.
            report.accesses.append(_Access())
            report.stack = report.accesses[-1].frames
        if report.stack and frame[1] == "0":
            report.stack = None
        if report.stack is not None and len(report.stack) < _MOST_FRAMES:
            report.stack.append(_frame(frame[2]))
    elif access := _ACCESS.match(text) or _ACQUISITION.match(text):
        report.stack = None
        if len(report.accesses) < 2:
            report.accesses.append(_Access(access["action"].lower(), access["thread"]))
            report.stack = report.accesses[-1].frames
    elif location := _LOCATION.match(text):
        report.location, report.stack = location[1], None
    elif _OTHER_STACK.match(text):
        report.stack = None
    else:
        return False
    return True


def _frame(text: str) -> Frame:
    """From 'function file:line:column (module+0x10) (BuildId: 1f)', of which any may be missing."""
    text, library = text.partition(" (BuildId:")[0], None
    if module := _MODULE.search(text, max(0, len(text) - _LONGEST_FRAME)):
        text, library = text[: module.start()], module[1]
    function, _, last = text.rpartition(" ")
    file, line = None, None
    if position := _POSITION.fullmatch(last[-_LONGEST_FRAME:]):
        file, line = position[1], int(position[2])
    elif function and re.search(r"\.\w{1,4}$", last):
        file = last
    elif last not in ("<null>", "??"):
        function = text
    function = "??" if function in ("", "<null>") else function[:_LONGEST_FRAME]
    return Frame(function, None if file in ("??", "<null>") else file, line or None, library)


TEXT_READERS = (RaceReader,)
