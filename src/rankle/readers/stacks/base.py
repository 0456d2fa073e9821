"""What the readers of stack dumps share: which process a thread is of, and which rank that is."""

import dataclasses
from dataclasses import dataclass, field

from rankle.knowledge import cpython, secrets
from rankle.model.endings import Crash, Ending
from rankle.model.threads import Frame, Gil, Thread
from rankle.readers.evidence import Evidence, Origin, add_ending, add_thread
from rankle.readers.prefixes import labelled_ranks
from rankle.readers.reader import Line, TextReader

FOLLOW = 40
"""How many foreign lines may come between two lines of one stack."""
_MOST_FRAMES = 1024
_MOST_THREADS = 8192
_LONGEST_NAME = 400
_LONGEST_SOURCE = 160


@dataclass
class Stack:
    tid: int
    name: str = ""
    python: list[Frame] = field(default_factory=list)
    native: list[Frame] = field(default_factory=list)
    gil: Gil = Gil.UNKNOWN
    running: bool = False
    is_main: bool = False
    outermost_first: bool = False
    crashed: bool = False
    thrown: str = ""
    """The type of the C++ exception that its frames show."""

    def add(self, frame: Frame, *, native: bool) -> None:
        frames = self.native if native else self.python
        if len(frames) < _MOST_FRAMES:
            name = frame.function[:_LONGEST_NAME]
            frames.append(Frame(name, frame.file, frame.line, frame.library))

    def quote(self, source: str) -> None:
        """Gives the last Python frame its line of source."""
        last = self.python[-1] if self.python else None
        if last and not last.source and cpython.is_user_file(last.file or ""):
            text = secrets.excerpt(source.strip(), _LONGEST_SOURCE)
            self.python[-1] = Frame(last.function, last.file, last.line, source=text)

    def thread(self) -> Thread:
        step = -1 if self.outermost_first else 1
        return Thread(
            tid=self.tid,
            name=secrets.excerpt(self.name, _LONGEST_NAME),
            python=tuple(self.python[::step]),
            native=tuple(self.native[::step]),
            gil=self.gil,
            cpu=float(self.running),
        )


@dataclass
class Dump:
    """The stacks of one process."""

    origin: Origin
    line: int
    ranks: list[int] | None
    """From a label above it."""
    pid: int | None = None
    command: str = ""
    stacks: list[Stack] = field(default_factory=list)
    crash: Crash | None = None
    last_line: int = 0


class StackReader(TextReader):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self.dumps: dict[Origin, Dump] = {}

    def dump_at(self, line: Line, *, is_new: bool = False) -> Dump:
        """The dump that a line which begins a stack belongs to. A new label begins a new one."""
        current = self.dumps.get(line.origin)
        unread = line.number - (current.last_line if current else 0) - 1
        has_prefix = line.raw.lstrip("> ") != line.text.lstrip() and line.origin.rank is not None
        ranks = None if has_prefix or not unread else labelled_ranks(line.before()[:unread])
        if current is None or is_new or (ranks is not None and ranks != current.ranks):
            if current:
                self._close(current)
            current = self.dumps[line.origin] = Dump(line.origin, line.number, ranks)
        current.last_line = line.number
        return current

    def begin(self, dump: Dump, stack: Stack) -> None:
        if len(dump.stacks) < _MOST_THREADS:
            dump.stacks.append(stack)

    def open_stack(self, line: Line) -> tuple[Dump, Stack] | tuple[None, None]:
        dump = self.dumps.get(line.origin)
        if dump and dump.stacks and line.number - dump.last_line <= FOLLOW:
            return dump, dump.stacks[-1]
        return None, None

    def finish(self) -> None:
        for dump in self.dumps.values():
            self._close(dump)

    def complete(self, dump: Dump) -> None:
        """Works out what needs the whole dump: the main thread, the pid, a crash."""

    def _close(self, dump: Dump) -> None:
        dump.stacks = [stack for stack in dump.stacks if stack.python or stack.native]
        self.complete(dump)
        if dump.stacks or dump.crash:
            deliver(dump, self.evidence)


def deliver(dump: Dump, evidence: Evidence) -> None:
    origin = dataclasses.replace(dump.origin, pid=dump.pid or dump.origin.pid)
    if dump.ranks:
        origins = [dataclasses.replace(origin, rank=rank) for rank in dump.ranks]
    elif (origin.rank, origin.local_rank, origin.task) == (None, None, None) and not origin.pid:
        origins = [dataclasses.replace(origin, tag=f"the process at line {dump.line}")]
    else:
        origins = [origin]
    threads = [stack.thread() for stack in sorted(dump.stacks, key=lambda each: not each.is_main)]
    for each in origins:
        speaker = evidence.speaker(each)
        speaker.command = secrets.excerpt(dump.command, _LONGEST_NAME) or speaker.command
        for thread in threads:
            add_thread(speaker, thread)
        if dump.crash:
            speaker.exit_status = -dump.crash.signal
            add_ending(speaker, Ending(at=dump.line, crash=dump.crash, line=dump.line))
