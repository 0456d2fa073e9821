"""The nodes that threads share."""

from dataclasses import dataclass
from enum import Enum

from rankle.analysis.job.actors import Node
from rankle.analysis.operations.matcher import Match, Mismatch
from rankle.analysis.operations.table import Queue
from rankle.model.threads import CallKind
from rankle.model.wording import name_ranks


@dataclass(eq=False)
class MatchNode(Node):
    """A call that needs its members: one node, however many wait in it."""

    match: Match
    kind: CallKind
    operation: str
    present: tuple[int, ...]
    absent: tuple[int, ...]
    """Also those that have issued it, and have been stopped or have exited since."""

    @property
    def group(self) -> str | None:
        return self.match.channel.name


@dataclass(eq=False)
class MismatchNode(Node):
    """Calls that have been paired and cannot match."""

    match: Match
    mismatch: Mismatch


@dataclass(eq=False)
class QueueNode(Node):
    rank: int
    queue: Queue

    def name(self) -> str:
        return f"the {self.queue.name} queue of rank {self.rank}"


class Lag(Enum):
    """What shows that a rank's device is the one that an operation waits for."""

    UNFINISHED = "unfinished"
    """Others have finished the operation."""
    UNSTARTED = "unstarted"
    """Others have started it."""
    FAULTY = "faulty"
    IDLE = "idle"
    """It runs nothing, while the others' are busy."""


@dataclass(eq=False)
class DeviceNode(Node):
    """It has been given an operation, and has not got there."""

    rank: int
    lag: Lag
    match: Match

    def name(self) -> str:
        return f"the GPU of rank {self.rank}"


@dataclass(eq=False)
class Anyone(Node):
    """Stands for any one of several ranks, as for a receive from any source."""

    ranks: tuple[int, ...]

    def name(self) -> str:
        return ("any of " if len(self.ranks) > 1 else "") + name_ranks(self.ranks)
