"""What a reader of one text format looks like."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from rankle.readers.evidence import Evidence, Origin


class BadInput(Exception):
    """The message says what is wrong with a file, in words that can follow its name."""


@dataclass(slots=True)
class Line:
    text: str
    """Without colours, quote marks, timestamps, progress bars and launchers' prefixes."""
    raw: str
    """With all of those but the colours."""
    number: int
    origin: Origin
    """From those prefixes, or else from the file's name."""
    before: Callable[..., list[str]]
    """The raw lines above it, nearest first, as far as 32 KB or the number of bytes given. Slow."""


class TextReader:
    """One instance reads one source. It sees only lines that hold one of its triggers.

    Gigabytes go by at the speed of the search for those, so a trigger should be rare in an
    ordinary log. Lines of different ranks interleave: keep any state by `Line.origin`.
    """

    triggers: ClassVar[tuple[str, ...]]
    """Literal text, in lower case; matched without regard to case."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence

    def read(self, line: Line) -> int:
        """Returns how many of the next lines it wants, trigger or not. An earlier wish stands."""
        raise NotImplementedError

    def finish(self) -> None:
        """The source has ended."""
