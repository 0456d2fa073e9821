"""Python's tracebacks."""

import dataclasses
import re
from functools import cache
from typing import Any

from msgspec.structs import replace

from rankle.knowledge import catalog, cpython, secrets
from rankle.model.endings import Ending
from rankle.model.snapshot import Role
from rankle.model.threads import Frame, Raised, Thread
from rankle.readers.evidence import Evidence, Origin, add_ending, add_thread
from rankle.readers.prefixes import labelled_ranks
from rankle.readers.reader import Line, TextReader, from_frameworks

HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'(\s*(?:\| +)?)File "(.+)", line (\d{1,9})(?:, in (.+))?$')
_EXCEPTION = re.compile(
    r"((?:[A-Za-z_][\w<>]*\.)*(?:_*[A-Z]\w*[a-z]\w*|error|timeout))(?::\s*(.*))?$"
)
_ERROR_NAME = re.compile(r"(Error|Exception|Interrupt|Exit|Timeout)$")
_CHAINS = re.compile(r"During handling of the above|was the direct cause of|^\s*Original Traceback")
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|^\[rank\d+\]: ?", re.MULTILINE)
# A native library's warning, such as `NCCL WARN`, is no introduction to a Python traceback.
_NOT_FATAL = re.compile(
    r"Exception ignored|Exception in thread|--- Logging error|(?<!CCL )\bWARN(ING)?\b"
)
_LONGEST_MESSAGE = 400
_LONGEST_SOURCE = 160
_MOST_FRAMES = 200
_FOLLOW = 60
_MOST_TRACEBACKS = 5000


class TracebackParser:
    """Takes the lines of one process, one at a time."""

    def __init__(self) -> None:
        self.found: list[Raised] = []
        """One for each chain of exceptions."""
        self._frames: list[Frame] | None = None
        self._indent = 0
        self._expects_source = self._chained = False

    @property
    def inside(self) -> bool:
        return self._frames is not None

    def continues(self, header: str) -> bool:
        """Whether the traceback that this line begins is part of the last one's chain."""
        return bool(self.found) and (self._chained or bool(_CHAINS.search(header)))

    def feed(self, line: str) -> bool:
        """Whether the line was part of a traceback."""
        chains = bool(_CHAINS.search(line))
        self._chained |= chains and bool(self.found)
        if HEADER in line:
            self._frames, self._expects_source = [], False
        elif self._frames is None or not line.strip():
            return chains
        elif match := _FRAME.match(line):
            self._frames.append(Frame(match[4] or "<module>", match[2], int(match[3])))
            del self._frames[:-_MOST_FRAMES]
            self._indent, self._expects_source = len(match[1]), True
        elif self._frames and (raised := self._exception(line)):
            self._keep(replace(raised, frames=tuple(reversed(self._frames))))
            self._frames, self._chained = None, False
        elif self._expects_source:
            last, self._expects_source = self._frames[-1], False
            if cpython.is_user_file(last.file or "") and (line[0].isspace() or not self._indent):
                source = secrets.excerpt(line.strip(), _LONGEST_SOURCE)
                self._frames[-1] = replace(last, source=source)
        else:
            if self._frames and line[0].isspace() and line.strip(" ^~|"):
                secrets.notice(line[: 4 * _LONGEST_SOURCE])  # The statement may go on here.
            return False
        return True

    def _exception(self, line: str) -> Raised | None:
        text = line.lstrip(" |")
        if not (match := _EXCEPTION.match(text.rstrip())):
            return None
        # A paste may have lost its indentation, or have more throughout.
        outdented = len(line) - len(text) < self._indent
        if not (outdented or (not self._indent and _ERROR_NAME.search(match[1]))):
            return None
        message = secrets.excerpt(match[2] or "", _LONGEST_MESSAGE)
        return Raised(match[1], message, uncaught=True)

    def _keep(self, raised: Raised) -> None:
        """The last of a chain ended the program, unless it or the first is about another rank."""
        if not self._chained:
            self.found.append(raised)
        elif not (_is_symptom(self.found[-1]) or _is_symptom(raised)):
            self.found[-1] = raised


def _is_symptom(raised: Raised) -> bool:
    return catalog.symptom_in(f"{raised.type}: {raised.message}") is not None


def tracebacks_in(text: str) -> list[Raised]:
    parser = TracebackParser()
    for line in _DECORATION.sub("", text).splitlines():
        parser.feed(line)
    return parser.found


@cache
def _patterns(attribute: str) -> list[re.Pattern[str]]:
    return [pattern for _, pattern in from_frameworks(attribute, re.compile)]


@dataclasses.dataclass
class _Writer:
    parser: TracebackParser = dataclasses.field(default_factory=TracebackParser)
    starts: list[tuple[int, list[Origin]]] = dataclasses.field(default_factory=list)
    """For each chain, its first line and whose it is. Nobody's, if it ended nothing."""
    in_finalizers: set[int] = dataclasses.field(default_factory=set)
    """Python ignores these; but an interrupt there shows where the process was stuck."""
    last_line: int = 0


class TracebackReader(TextReader):
    triggers = (HEADER.lower(),)

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._writers: dict[Origin, _Writer] = {}

    def read(self, line: Line) -> int:
        # A launcher's summary may quote a traceback, and its own reader knows whose that is.
        quotes = _patterns("TRACEBACK_QUOTES")
        begins = HEADER in line.text and not any(quote.match(line.text) for quote in quotes)
        if not begins and line.origin not in self._writers:
            return 0
        writer = self._writers.setdefault(line.origin, _Writer())
        parser = writer.parser
        if len(parser.found) >= _MOST_TRACEBACKS:
            del parser.found[100:-100], writer.starts[100 : len(writer.starts) - 100]
        if begins and not parser.continues(line.text):
            writer.starts[len(parser.found) :] = [(line.number, self._owners(line, writer))]
        if (begins or HEADER not in line.text) and parser.feed(line.text):
            writer.last_line = line.number
            return _FOLLOW
        return 0

    def _owners(self, line: Line, writer: _Writer) -> list[Origin]:
        origin = line.origin
        unread = line.before(2000)[: line.number - writer.last_line - 1]
        above = [text for text in unread if text.strip()]
        introduction = line.raw.partition(HEADER)[0] + "".join(above[:1])
        if "__del__" in introduction:
            writer.in_finalizers.add(line.number)
        elif _NOT_FATAL.search(introduction):
            return []
        if (origin.rank, origin.local_rank) != (None, None):
            return [origin]
        for heading in _patterns("TRACEBACK_HEADINGS") if above else ():
            if match := heading.search(above[0]):
                whose: dict[str, Any] = {name: int(n) for name, n in match.groupdict().items()}
                return [dataclasses.replace(origin, **whose)]
        labels = [text for text in above[:3] if text.rstrip("*_` ").endswith(":")]
        if ranks := labelled_ranks(labels):
            return [dataclasses.replace(origin, rank=rank) for rank in ranks]
        # Without a prefix, two tracebacks may well be two processes'.
        return [origin if origin.tag else dataclasses.replace(origin, tag=f"line {line.number}")]

    def finish(self) -> None:
        for writer in self._writers.values():
            chains = list(zip(writer.starts, writer.parser.found, strict=False))
            # A process that wrote several lived through all but the last.
            for (number, owners), raised in reversed(chains):
                ignored = number in writer.in_finalizers and raised.type != "KeyboardInterrupt"
                for origin in () if ignored else owners:
                    self._deliver(origin, number, raised)

    def _deliver(self, origin: Origin, number: int, raised: Raised) -> None:
        if catalog.is_launchers_stack(raised.frames):
            self.evidence.launchers.update([origin.source] * catalog.is_node_agent(raised.frames))
            speaker = self.evidence.speaker(Origin(origin.source, tag="the launcher"))
            speaker.role = Role.LAUNCHER
        else:
            speaker = self.evidence.speaker(origin)
        if raised.type == "KeyboardInterrupt":
            # Someone gave up waiting, and this is where the process was.
            if not speaker.threads and speaker.role is Role.RANK:
                add_thread(speaker, Thread(-2, python=raised.frames))
        elif not (speaker.ending and speaker.ending.raised):
            add_ending(speaker, Ending(at=number, raised=raised))
