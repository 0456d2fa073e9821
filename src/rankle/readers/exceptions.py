"""Finds the exceptions in a log, whose each is, and which of them ended a process."""

import dataclasses
import re
from functools import cache
from typing import Any

from msgspec.structs import replace

from rankle.knowledge import catalog, cpython
from rankle.model.endings import Ending
from rankle.model.snapshot import Role
from rankle.model.threads import Raised, Thread
from rankle.readers import python_traceback as tracebacks
from rankle.readers.evidence import Evidence, Origin, add_ending, add_thread
from rankle.readers.prefixes import labelled_ranks
from rankle.readers.progress import ENOUGH_STEPS, is_step
from rankle.readers.python_traceback import HEADER, TracebackParser
from rankle.readers.reader import Line, TextReader, from_frameworks
from rankle.readers.times import time_in

# A native library's warning, such as `NCCL WARN`, is no introduction to a Python traceback.
_NOT_FATAL = re.compile(
    r"Exception ignored|Exception in thread|--- Logging error|(?<!CCL )\bWARN(ING)?\b"
)
_LAST_WORDS = re.compile(r"\[rank(\d{1,7})\]: ?")
"""PyTorch's hook for uncaught exceptions puts this before each line."""
_GRAVE = re.compile(r"\b(?:ERROR|CRITICAL|FATAL)\b")
_NAMED = re.compile(r"(?<![\w.'\"])(?:[a-z_]+\.)*[A-Z]\w+(?:Error|Exception): \S")
_RANK_BEFORE = re.compile(r"(?i)(?<!local[ _])(?<![a-z])rank[ =]?(\d{1,7})\b")
_OWN_RANK = re.compile(r"Rank (\d{1,7})[:,] ")
_FOLLOW = 60
_MESSAGE_LINES = 12
_MOST_TRACEBACKS = 5000


@cache
def _patterns(attribute: str) -> list[re.Pattern[str]]:
    return [pattern for _, pattern in from_frameworks(attribute, re.compile)]


def _named_in(attribute: str, text: str, origin: Origin) -> Origin | None:
    for match in filter(None, (pattern.search(text) for pattern in _patterns(attribute))):
        fields = {name: value for name, value in match.groupdict().items() if value}
        whose: dict[str, Any] = {n: v if n == "host" else int(v) for n, v in fields.items()}
        is_foreign = "local_rank" not in whose
        return dataclasses.replace(Origin(origin.source) if is_foreign else origin, **whose)
    return None


@dataclasses.dataclass
class _Start:
    line: int
    when: str
    owners: list[Origin]
    """Nobody, if it ended nothing."""
    is_final: bool = False
    in_finalizer: bool = False
    """Python ignores these; but an interrupt there shows where the process was stuck."""
    is_interrupt: bool = False
    has_heading: bool = True
    follows_warning: bool = False
    announced: Raised | None = None
    """The exception that a logger has named above it."""
    progress: int = 0
    """How many lines after it show the job going on."""


@dataclasses.dataclass
class _Writer:
    parser: TracebackParser = dataclasses.field(default_factory=TracebackParser)
    starts: list[_Start] = dataclasses.field(default_factory=list)
    """One for each chain."""
    bare: list[tuple[_Start, Raised]] = dataclasses.field(default_factory=list)
    last_line: int = 0
    is_quoted: bool = False
    """A launcher's summary is quoting a traceback, and its own reader knows whose that is."""


class TracebackReader(TextReader):
    triggers = (HEADER.lower(),)
    faint_triggers = (", line ", "error: ", "exception: ", "error): ")

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._writers: dict[Origin, _Writer] = {}
        self._latest: _Start | None = None
        self._heading = _Writer()
        """The last to print a heading."""

    def read(self, line: Line) -> int:
        # Ranks that fail together write into each other's lines.
        first, *rest = _LAST_WORDS.split(line.text)
        if not rest or (rest[1].startswith("[") and HEADER not in line.text):
            return self._read(line)
        wanted = self._read(dataclasses.replace(line, text=first))
        for rank, text in zip(rest[::2], rest[1::2], strict=True):
            origin = dataclasses.replace(line.origin, rank=int(rank))
            wanted |= self._read(dataclasses.replace(line, text=text, origin=origin))
        return wanted

    def _read(self, line: Line) -> int:
        text, key = line.text, _key(line.origin)
        writer = self._writers.get(key) or _Writer()
        parser = writer.parser
        if any(quote.match(text) for quote in _patterns("TRACEBACK_QUOTES")):
            writer.is_quoted = HEADER in text
            self._writers[key] = writer
            return _FOLLOW
        if HEADER in text:
            writer.is_quoted = False
            if self._has_restarted(line, writer):
                source = self.evidence.runs.begin_again(line.origin.source)
                if source != line.origin.source:
                    origin = dataclasses.replace(line.origin, source=source)
                    return self._read(dataclasses.replace(line, origin=origin))
            if not parser.continues(text):
                self._begin(line, writer)
            self._heading = writer
        elif writer.is_quoted:
            writer.is_quoted = not tracebacks.exception_in(text.strip())
            return _FOLLOW * writer.is_quoted
        elif not parser.inside and text.lstrip().startswith("File ") and tracebacks.frame_in(text):
            self._begin_headless(line, writer)
        if parser.inside and line.is_cut and _is_cut_in_a_call(text, parser):
            return 0
        if parser.feed(text):
            self._writers[key], writer.last_line = writer, line.number
            return _FOLLOW
        if raised := _mentioned_in(text, line.raw):
            self._writers[key] = writer
            self._bare(line, writer, raised)
            return _FOLLOW
        if self._latest and not parser.inside and is_step(text):
            self._latest.progress += 1
        return 0

    def _has_restarted(self, line: Line, writer: _Writer) -> bool:
        """Whether a rank raises again after its launcher has ended, or the job went on since."""
        runs, source = self.evidence.runs, line.origin.source
        if not (ended_at := runs.ended_at(source)) or writer.parser.continues(line.text):
            return False
        has_raised = writer.starts and writer.starts[-1].is_final and writer.parser.found
        if has_raised and _is_final(line) and writer.last_line < ended_at:
            return True
        steps = filter(is_step, line.before(4000)[: line.number - ended_at - 1])
        return sum(runs.is_long_after_end(source, time_in(each)) for each in steps) >= ENOUGH_STEPS

    def _begin(self, line: Line, writer: _Writer) -> _Start:
        found = writer.parser.found
        if len(found) >= _MOST_TRACEBACKS:
            del found[100:-100], writer.starts[100 : len(writer.starts) - 100]
        self._latest = _start_at(line, writer)
        writer.starts[len(found) :] = [self._latest]
        return self._latest

    def _begin_headless(self, line: Line, writer: _Writer) -> None:
        """Frames right after an exception are those of the other process that it came from."""
        found, other = writer.parser.found, self._heading
        is_open = other.parser.inside and not other.parser.frames and other.starts
        if is_open and line.number - other.last_line <= 2 and not _is_one_process(line.origin):
            # A logger has put its prefix before the first line alone.
            other.parser.abandon()
            writer.starts[len(found) :] = [other.starts.pop()]
            writer.parser.feed(HEADER)
            return
        is_near = bool(found) and line.number - writer.last_line <= 2
        relay = _named_in("TRACEBACK_RELAYS", found[-1].message, line.origin) if is_near else None
        if relay:
            writer.starts[-1].owners = [relay]
        elif not writer.parser.continues(""):
            self._begin(line, writer).has_heading = False
        writer.parser.begin_headless(is_chained=relay is not None)

    def _bare(self, line: Line, writer: _Writer, raised: Raised) -> None:
        """It may be only the next line of another's message, or a repeat of one."""
        is_near = writer.last_line and line.number - writer.last_line <= _MESSAGE_LINES
        is_rest = is_near and (line.text[:1].isspace() or _is_one_process(line.origin))
        if not is_rest and len(writer.bare) < _MESSAGE_LINES:
            self._latest = _start_at(line, writer)
            writer.bare.append((self._latest, raised))

    def finish(self) -> None:
        every = [raised for writer in self._writers.values() for raised in writer.parser.found]
        told = {f"{each.type}: {each.message}" for each in every}
        told.update(words for each in every for words in each.earlier)
        for writer in self._writers.values():
            # A process that wrote several lived through all but the last.
            for start, raised in reversed([*zip(writer.starts, writer.parser.found, strict=False)]):
                self._deliver(start, raised)
            self._finish_cut(writer)
            for start, raised in writer.bare:
                if f"{raised.type}: {raised.message}" not in told or start.is_final:
                    self._deliver(start, raised)

    def _finish_cut(self, writer: _Writer) -> None:
        parser = writer.parser
        if not parser.inside or len(writer.starts) <= len(parser.found):
            return
        start = writer.starts[-1]
        if start.announced and parser.frames:
            self._deliver(start, replace(start.announced, frames=parser.frames))
            writer.bare.clear()
        elif start.is_interrupt and parser.frames:
            self._deliver(start, Raised("KeyboardInterrupt", frames=parser.frames))
        elif (start.has_heading or start.is_final) and not catalog.is_launchers_stack(
            parser.frames
        ):
            frame = catalog.own_frame(parser.frames)
            place = f"{frame.file}:{frame.line}" if frame else None
            for origin in start.owners[:1]:
                self.evidence.add_event("unread", origin, start.line, "", place=place)

    def _deliver(self, start: _Start, raised: Raised) -> None:
        is_interrupt = raised.type == "KeyboardInterrupt"
        if start.in_finalizer and not is_interrupt:
            return
        # Steps that were held in a buffer come out after an uncaught exception, too.
        went_on = start.progress >= ENOUGH_STEPS and not cpython.is_from_the_top(raised.frames)
        was_caught = went_on and not is_interrupt and (start.follows_warning or not start.is_final)
        is_final, own = start.is_final and not went_on, _OWN_RANK.match(raised.message)
        for origin in start.owners:
            if own and origin.rank is None and not tracebacks.is_symptom(raised):
                origin = dataclasses.replace(origin, rank=int(own[1]))
            if was_caught:
                words = f"{raised.type}: {raised.message}"
                self.evidence.add_event("survived", origin, start.line, words, type=raised.type)
                continue
            if catalog.is_launchers_stack(raised.frames):
                is_agent = catalog.is_node_agent(raised.frames)
                self.evidence.launchers.update([origin.source] * is_agent)
                speaker = self.evidence.speaker(Origin(origin.source, tag="the launcher"))
                speaker.role = Role.LAUNCHER
            else:
                speaker = self.evidence.speaker(origin)
            if is_interrupt:
                # Someone gave up waiting, and this is where the process was.
                if not speaker.threads and speaker.role is Role.RANK:
                    add_thread(speaker, Thread(-2, python=raised.frames))
            elif not (speaker.ending and speaker.ending.raised):
                where: dict[str, Any] = {"at": start.line, "line": start.line, "when": start.when}
                add_ending(speaker, Ending(raised=raised, is_final=is_final, **where))


def _mentioned_in(text: str, raw: str) -> Raised | None:
    is_bare = tracebacks.is_bare_exception(text)
    return tracebacks.exception_in(text.strip()) if is_bare else _logged_in(text, raw)


def _logged_in(text: str, raw: str) -> Raised | None:
    named = _NAMED.search(text, 0, 400) if _GRAVE.search(raw, 0, 200) else None
    return tracebacks.exception_in(text[named.start() :]) if named else None


def _key(origin: Origin) -> Origin:
    """A rank's lines are its own, whatever else their prefixes hold."""
    return origin if origin.rank is None else Origin(origin.source, origin.rank)


def _is_one_process(origin: Origin) -> bool:
    return (origin.rank, origin.local_rank, origin.pid) != (None, None, None) or bool(origin.tag)


def _is_final(line: Line) -> bool:
    return f"[rank{line.origin.rank}]: " in line.raw


def _is_cut_in_a_call(text: str, parser: TracebackParser) -> bool:
    """Half of a victim's error would pass for an error of its own."""
    folders, raised = catalog.known().communication_folders, tracebacks.exception_in(text)
    is_in_call = any(part in f"/{f.file}" for f in parser.frames[:1] for part in folders)
    return bool(raised and is_in_call and not tracebacks.is_symptom(raised) and len(text) < 160)


def _start_at(line: Line, writer: _Writer) -> _Start:
    unread = line.before(2000)[: line.number - writer.last_line - 1]
    above = [text for text in unread if text.strip()]
    introduction = line.raw.partition(HEADER)[0] + "".join(above[:1])
    start = _Start(line.number, line.when, [], _is_final(line), is_interrupt="^C" in introduction)
    start.in_finalizer = "__del__" in introduction and not start.is_final
    start.announced = next((_logged_in(each, each) for each in above[:1]), None)
    start.follows_warning = _NOT_FATAL.search(introduction) is not None
    if start.in_finalizer or start.is_final or not start.follows_warning:
        start.owners = _owners(line, above)
    return start


def _owners(line: Line, above: list[str]) -> list[Origin]:
    origin = line.origin
    if named := _named_in("TRACEBACK_RELAYS", line.text, origin) if HEADER in line.text else None:
        return [named]
    if (origin.rank, origin.local_rank) != (None, None):
        return [origin]
    if HEADER in line.text and len(own := _RANK_BEFORE.findall(line.text.split(HEADER)[0])) == 1:
        return [dataclasses.replace(origin, rank=int(own[0]))]
    if named := _named_in("TRACEBACK_HEADINGS", "".join(above[:1]), origin):
        return [named]
    labels = [text for text in above[:3] if text.rstrip("*_` ").endswith(":")]
    if ranks := labelled_ranks(labels):
        return [dataclasses.replace(origin, rank=rank) for rank in ranks]
    # Without a prefix, two tracebacks may well be two processes'.
    return [
        origin
        if _is_one_process(origin)
        else dataclasses.replace(origin, tag=f"line {line.number}")
    ]
