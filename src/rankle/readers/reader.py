"""What a reader looks like. A framework's `readers` lists its own, by kind."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from rankle.knowledge import plugins
from rankle.model.snapshot import GapKind
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.times import time_in

Item = TypeVar("Item")
WHAT_TO_GIVE = "give logs, stack dumps, recorder dumps, cores or a saved snapshot"


@dataclass(eq=False)
class BadInput(Exception):
    """What is wrong with a file."""

    why: str
    """In words that can follow its name."""
    kind: GapKind = GapKind.UNREAD
    help: str = WHAT_TO_GIVE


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
    recorded_at: str = ""
    """The time that its record gives."""
    is_cut: bool = False
    """It is the last, and has no line end."""

    @property
    def when(self) -> str:
        return self.recorded_at or time_in(self.raw[:200])


class TextReader:
    """One is made for each source that holds one of its triggers, and sees only such lines.

    Gigabytes go by at the speed of the search for those, so a trigger should be rare in an
    ordinary log. Lines of different ranks interleave: keep any state by `Line.origin`.
    """

    triggers: ClassVar[tuple[str, ...]]
    """Literal text, matched without regard to case."""
    faint_triggers: ClassVar[tuple[str, ...]] = ()
    """Those that are too common to look for anywhere but in a source's last megabyte."""
    bulk_trigger: ClassVar[str] = ""
    """A trigger, in its exact case, that may be on most lines of a log. See `skim`."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence

    def read(self, line: Line) -> int:
        """Returns how many of the next lines it wants, trigger or not. An earlier wish stands."""
        raise NotImplementedError

    def skim(self, block: bytes) -> None:
        """Is given megabytes as they are stored, in place of their lines with `bulk_trigger`."""

    def finish(self) -> None:
        """The source has ended."""


@dataclass(frozen=True)
class JsonReader:
    """Its functions return whether the document was of its kind."""

    keys: tuple[str, ...]
    """JSON is parsed only in a file that has some reader's key in its first megabytes."""
    read: Callable[[object, Origin, Evidence], bool]
    read_cut: Callable[[str, Origin, Evidence], bool] = lambda *_: False
    """Is given the text, from the start of a document that does not parse."""


@dataclass(frozen=True)
class PickleReader:
    name: str
    """What its files are called."""
    read: Callable[[object, Origin, Evidence, int], bool]
    """Is given plain data or a `Cut`, and last how many pickles are being read together.

    Returns whether it was of its kind. It may run in a forked process.
    """


def from_frameworks(attribute: str, prepare: Callable[[Any], Item]) -> list[tuple[str, Item]]:
    """What they list under this name, each with its framework. `prepare` may refuse by raising."""
    found = []
    for name, items in plugins.hooks("readers", attribute):
        with plugins.guarded(name):
            found += [(name, prepare(item)) for item in items]
    return found
