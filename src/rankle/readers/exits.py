"""How processes ended, in the words of shells, the C++ runtime and the kernel."""

import dataclasses
import re
import signal
from collections.abc import Callable
from typing import Any, ClassVar

from rankle.knowledge import errors, secrets
from rankle.model.endings import Crash, Ending
from rankle.readers.evidence import Evidence, Origin, Speaker, add_ending
from rankle.readers.reader import Line, TextReader

SIGNALS = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Floating point exception": signal.SIGFPE,
    "Illegal instruction": signal.SIGILL,
    "Killed": signal.SIGKILL,
    "Out Of Memory": signal.SIGKILL,
    "Terminated": signal.SIGTERM,
}
SIGNAL_WORDS = "|".join(SIGNALS)
ID = r"(\d{1,7})"
STATUS = r"(-?\d{1,3})"
BLOCK_LINES = 12
"""How far a message about one exit may go on."""
_LONGEST_TYPE = 400

Handler = Callable[[Any, Line, re.Match[str]], int | None]
"""A reader's method. It may return how many of the next lines it wants."""


class ExitReader(TextReader):
    """The base of launchers' readers too."""

    rules: ClassVar[tuple[tuple[str, Handler], ...]]
    """The first whose pattern is found in a line reads it."""
    _compiled: ClassVar[list[tuple[re.Pattern[str], Handler]]]

    def __init_subclass__(cls) -> None:
        cls._compiled = [(re.compile(pattern), handler) for pattern, handler in cls.rules]

    def read(self, line: Line) -> int:
        for pattern, handler in self._compiled:
            if match := pattern.search(line.text):
                return handler(self, line, match) or 0
        return 0

    def end(self, origin: Origin, number: int, status: int) -> Speaker:
        """A shell reports death by a signal as 128 plus its number."""
        speaker = self.evidence.speaker(origin)
        if speaker.exit_status is None:
            speaker.exit_status = 128 - status if 128 < status < 160 else status
            self.evidence.with_exits.add(origin.source)
        add_ending(speaker, Ending(at=number, line=number, when=self.evidence.now))
        return speaker

    def end_somebody(self, line: Line, status: int) -> None:
        self.end(Origin(line.origin.source, tag=f"line {line.number}"), line.number, status)

    def out_of_memory(self, line: Line, match: re.Match[str]) -> None:
        self.evidence.out_of_memory.add(line.origin.source)
        if line.origin.source not in self.evidence.with_exits:
            self.end_somebody(line, -int(signal.SIGKILL))


class RuntimeExitReader(ExitReader):
    triggers = (
        *("terminate called", " killed", "aborted"),
        *("segmentation fault", "bus error", "illegal instruction"),
    )

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._aborting: dict[Origin, Speaker] = {}

    def _terminate(self, line: Line, match: re.Match[str]) -> int:
        speaker = self.end(_own(line), line.number, -signal.SIGABRT)
        crash = Crash(int(signal.SIGABRT), exception_type=(match[1] or "")[:_LONGEST_TYPE])
        add_ending(speaker, Ending(crash=crash))
        self._aborting[line.origin] = speaker
        if joined := re.search(r"what\(\):\s*(.*)", line.text):
            self._what(line, joined)
        return BLOCK_LINES

    def _what(self, line: Line, match: re.Match[str]) -> None:
        if speaker := self._aborting.pop(line.origin, None):
            message = secrets.excerpt(match[1], errors.LONGEST)
            add_ending(speaker, Ending(crash=Crash(int(signal.SIGABRT), message=message)))

    def _shell(self, line: Line, match: re.Match[str]) -> None:
        self.end(_own(line), line.number, -int(SIGNALS[match[2]]))

    rules = (
        (r"terminate called (?:after throwing an instance of '([^']*)')?", _terminate),
        (r"^\s*what\(\):\s*(.*)", _what),
        (rf"(?:^|: +{ID} )({SIGNAL_WORDS})(?: \(core dumped\))?(?:$|  )", _shell),
    )


def _own(line: Line) -> Origin:
    """Without a prefix, nothing says that two messages are one process's."""
    origin = line.origin
    known = (origin.rank, origin.local_rank, origin.task) != (None, None, None)
    known = known or bool(origin.tag or origin.pid)
    return origin if known else dataclasses.replace(origin, tag=f"line {line.number}")
