"""What the page draws beside a report. Each picture stays small, however large the job is."""

from enum import Enum

from rankle.model.record import Record
from rankle.model.threads import Frame


class Part(Enum):
    CYCLE = "in the cycle"
    CAUSE = "cause"
    UNSEEN = "out of sight"
    WAITER = "waits"
    FREE = "not blocked"


class Box(Record, frozen=True):
    """One node of the wait-for graph, or many that are alike."""

    title: str
    doing: str
    part: Part
    depth: int
    """How many waits lie between it and where they all end."""
    is_thread: bool = True
    where: str = ""
    python: tuple[Frame, ...] = ()
    native: tuple[Frame, ...] = ()
    count: int = 1


class Arrow(Record, frozen=True):
    """Its ends are indices of boxes."""

    waiter: int
    awaited: int
    observed: bool
    in_cycle: bool = False


class Standing(Enum):
    CULPRIT = "culprit"
    UNSEEN = "unseen"
    ENDED = "ended"
    BLOCKED = "blocked"
    WAITING = "waiting"
    RUNNING = "running"


class Host(Record, frozen=True):
    name: str
    ranks: tuple[int, ...]
    standings: tuple[Standing, ...]


class Cell(Record, frozen=True):
    operation: str
    """Empty if the call has not been issued."""
    detail: str = ""
    finished: bool = True
    is_known: bool = True


class Column(Record, frozen=True):
    ranks: str
    has_culprit: bool
    cells: tuple[Cell, ...]


class Timeline(Record, frozen=True):
    """The last collectives of one group, for each class of its members."""

    group: str
    numbers: tuple[int, ...]
    columns: tuple[Column, ...]
    parts_at: int | None
    more_classes: int = 0


class Setting(Record, frozen=True):
    name: str
    must_agree: bool
    values: tuple[tuple[str, str], ...]
    """Each with the ranks that have it."""


class Pictures(Record, frozen=True):
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]
    hosts: tuple[Host, ...]
    timelines: tuple[Timeline, ...]
    settings: tuple[Setting, ...]
    own_files: frozenset[str]
    """The user's, as against a library's."""
    false_alarms: dict[str, str]
    """By the code of a finding."""
