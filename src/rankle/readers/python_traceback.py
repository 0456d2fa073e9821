"""Parses Python's tracebacks: the interpreter's own, IPython's and Rich's, whole or in part."""

import re

from msgspec.structs import replace

from rankle.knowledge import catalog, cpython, errors, secrets
from rankle.model.threads import Frame, Raised

HEADER = "Traceback (most recent call last)"
CHAINS = re.compile(r"During handling of the above|was the direct cause of|^\s*Original Traceback")
_FRAMES = tuple(
    re.compile(each)
    for each in (
        r'(?P<indent>\s*(?:\| +)?)File "(?P<file>.+)", line (?P<line>\d{1,9})(?:, in (?P<in>.+))?$',
        r"(?P<indent>│ )(?P<file>\S+):(?P<line>\d{1,9}) in (?P<in>\S+)\s*│$",
        r"(?P<indent>)File (?P<file>\S+):(?P<line>\d{1,9})(?:, in (?P<in>[\w.<>]+).*)?$",
        r"(?P<indent>)(?P<file>Cell In ?\[\d*\]), line (?P<line>\d{1,9})(?:, in (?P<in>\w+).*)?$",
        r"(?P<indent>)(?P<file>\S+\.py|<ipython-input\S+>)(?P<line>) in (?P<in>[\w.<>]+)(?:\(.*)?$",
    )
)
_MARKED_SOURCE = re.compile(r"(?:-+>|│ ❱) +(\d{1,9}) [│ ]*(.*?)\s*│?$")
_UNMARKED_SOURCE = re.compile(r"\s*\d+(?: |$)|│")
_EXCEPTION = re.compile(
    r"((?:[A-Za-z_][\w<>]*\.)*(?:_*[A-Z]\w*[a-z]\w*|error|timeout|gaierror)(?:\([\w.]+\))?)"
    r"(?::\s*(.*))?$"
)
_ERROR_NAME = re.compile(r"(Error|Exception|Interrupt|Exit|Timeout|gaierror)\)?$")
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|^\[rank\d+\]: ?", re.MULTILINE)
_LONGEST_SOURCE = 160
_MOST_FRAMES = 200
_MOST_EARLIER = 4
_MOST_STRAY_LINES = 4


class TracebackParser:
    """Takes the lines of one process, one at a time."""

    def __init__(self) -> None:
        self.found: list[Raised] = []
        """One for each chain of exceptions."""
        self._frames: list[Frame] | None = None
        self._indent = self._stray_lines = 0
        self._expects_source = self._chained = self._is_headless = False

    @property
    def inside(self) -> bool:
        return self._frames is not None

    @property
    def frames(self) -> tuple[Frame, ...]:
        """Of a traceback that has not come to its exception, innermost first."""
        return tuple(reversed(self._frames or ()))

    def continues(self, header: str) -> bool:
        """Whether the traceback that this line begins is part of the last one's chain."""
        return bool(self.found) and (self._chained or bool(CHAINS.search(header)))

    def begin_headless(self, *, is_chained: bool) -> None:
        """For frames with no heading. They may be only a stack that a program has printed."""
        self._frames, self._is_headless, self._stray_lines = [], True, 0
        self._chained |= is_chained and bool(self.found)

    def abandon(self) -> None:
        self._frames = None

    def feed(self, line: str) -> bool:
        """Whether the line was part of a traceback."""
        chains = bool(CHAINS.search(line))
        self._chained |= chains and bool(self.found)
        if HEADER in line:
            self._frames, self._expects_source, self._is_headless = [], False, False
        elif self._frames is None or not line.strip():
            return chains
        elif match := frame_in(line):
            self._frames.append(Frame(match["in"] or "<module>", match["file"], _number(match)))
            del self._frames[:-_MOST_FRAMES]
            self._indent, self._expects_source, self._stray_lines = len(match["indent"]), True, 0
        elif (self._frames or is_bare_exception(line)) and (raised := self._exception(line)):
            self._keep(replace(raised, frames=self.frames))
            self._frames, self._chained = None, False
        elif self._frames and (marked := _MARKED_SOURCE.match(line)):
            self._frames[-1] = _quoting(replace(self._frames[-1], line=int(marked[1])), marked[2])
        elif self._expects_source:
            self._expects_source = False
            if (line[0].isspace() or not self._indent) and not _UNMARKED_SOURCE.match(line):
                self._frames[-1] = _quoting(self._frames[-1], line)
        elif _UNMARKED_SOURCE.match(line) and self._frames:
            secrets.notice(line[: 4 * _LONGEST_SOURCE])
        else:
            if self._frames and line[0].isspace() and line.strip(" ^~|"):
                secrets.notice(line[: 4 * _LONGEST_SOURCE])  # The statement may go on here.
            self._stray_lines += not line[0].isspace()
            if self._is_headless and self._stray_lines > _MOST_STRAY_LINES:
                self._frames = None
            return False
        return True

    def _exception(self, line: str) -> Raised | None:
        text = line.lstrip(" |")
        if not (raised := exception_in(text)):
            return None
        # A paste may have lost its indentation, or have more throughout.
        outdented = len(line) - len(text) < self._indent and not self._is_headless
        is_flush = len(line) - len(text) < max(self._indent, 1)
        return raised if outdented or (is_flush and _ERROR_NAME.search(raised.type)) else None

    def _keep(self, raised: Raised) -> None:
        """The last of a chain ended the program, unless it or the first is about another rank."""
        if not self._chained:
            self.found.append(raised)
        elif not (is_symptom(known := self.found[-1]) or is_symptom(raised)):
            earlier = (*known.earlier, f"{known.type}: {known.message}")[:_MOST_EARLIER]
            self.found[-1] = replace(raised, frames=_placed(raised, known), earlier=earlier)


def _placed(raised: Raised, earlier: Raised) -> tuple[Frame, ...]:
    """A worker's traceback may never pass through the user's code, where its parent's does."""
    is_own = catalog.user_frames(raised.frames) or not catalog.user_frames(earlier.frames)
    return raised.frames if is_own else (*raised.frames, *earlier.frames)[:_MOST_FRAMES]


def _number(match: re.Match[str]) -> int | None:
    return int(match["line"]) if match["line"] else None


def _quoting(frame: Frame, source: str) -> Frame:
    if not cpython.is_user_file(frame.file or ""):
        return frame
    return replace(frame, source=secrets.excerpt(source.strip(), _LONGEST_SOURCE))


def frame_in(line: str) -> re.Match[str] | None:
    return next(filter(None, (each.match(line) for each in _FRAMES)), None)


def exception_in(text: str) -> Raised | None:
    if not (match := _EXCEPTION.match(text.rstrip())):
        return None
    return Raised(match[1], secrets.excerpt(match[2] or "", errors.LONGEST), uncaught=True)


def is_bare_exception(text: str) -> bool:
    """Whether it can be nothing else, even with no frames above it."""
    match = _EXCEPTION.match(text.strip())
    return bool(match and match[2] and _ERROR_NAME.search(match[1], 1))


def is_symptom(raised: Raised) -> bool:
    return catalog.symptom_in(f"{raised.type}: {raised.message}") is not None


def tracebacks_in(text: str) -> list[Raised]:
    parser = TracebackParser()
    for line in _DECORATION.sub("", text).splitlines():
        parser.feed(line)
    return parser.found
