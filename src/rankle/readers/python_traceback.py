"""Python's tracebacks."""

import re

from rankle.knowledge import cpython, secrets
from rankle.model.threads import Frame, Raised

HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'\s*(?:\| )?\s*File "(.+)", line (\d{1,9})(?:, in (.+))?$')
_EXCEPTION = re.compile(r"([A-Za-z_][\w.<>]*)(?::\s*(.*))?$")
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|^\[rank\d+\]: ?", re.MULTILINE)
_LONGEST_MESSAGE = 400
_LONGEST_SOURCE = 160
_MOST_FRAMES = 200


class TracebackParser:
    """Takes the lines of one process, one at a time."""

    def __init__(self) -> None:
        self._frames: list[Frame] | None = None
        self._expects_source = False

    @property
    def inside(self) -> bool:
        return self._frames is not None

    def feed(self, line: str) -> Raised | None:
        """The exception, if this line ends a traceback."""
        if HEADER in line:
            self._frames, self._expects_source = [], False
        elif self._frames is None:
            return None
        elif match := _FRAME.match(line):
            self._frames.append(Frame(match[3] or "<module>", match[1], int(match[2])))
            del self._frames[:-_MOST_FRAMES]
            self._expects_source = True
        elif line[:1].isspace():
            last = self._frames[-1] if self._expects_source else None
            if last and cpython.is_user_file(last.file or ""):
                source = secrets.mask(line.strip())[:_LONGEST_SOURCE]
                self._frames[-1] = Frame(last.function, last.file, last.line, source=source)
            self._expects_source = False
        elif self._frames and (match := _EXCEPTION.match(line.rstrip())):
            frames, self._frames = tuple(reversed(self._frames)), None
            message = secrets.mask((match[2] or "")[: 4 * _LONGEST_MESSAGE])[:_LONGEST_MESSAGE]
            return Raised(match[1], message, frames, uncaught=True)
        return None


def tracebacks_in(text: str) -> list[Raised]:
    parser = TracebackParser()
    return list(filter(None, map(parser.feed, _DECORATION.sub("", text).splitlines())))
