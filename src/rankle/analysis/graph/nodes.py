"""The kinds of node in the wait-for graph. Each is compared by identity."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from rankle.knowledge import catalog, glibc
from rankle.model.snapshot import Process, Role, State
from rankle.model.threads import Call, CallKind, Frame, Motion, Thread, WaitKind

# The ways in which communication libraries themselves wait.
_PART_OF_A_CALL = (
    *(None, WaitKind.NATIVE, WaitKind.SPIN),
    *(WaitKind.SLEEP, WaitKind.SOCKET, WaitKind.POLL),
)


@dataclass(eq=False)
class Actor:
    """A thread."""

    process: Process
    thread: Thread
    is_main: bool

    @property
    def rank(self) -> int | None:
        return self.process.rank

    @property
    def leads_rank(self) -> bool:
        return self.is_main and self.process.role is Role.RANK

    @property
    def halted(self) -> bool:
        return self.process.state in (State.STOPPED, State.TRACED)

    @property
    def wait_kind(self) -> WaitKind | None:
        return self.thread.wait.kind if self.thread.wait else None

    @cached_property
    def idle(self) -> bool:
        return not self.leads_rank and not self.halted and catalog.is_idle(self.thread)

    @cached_property
    def call(self) -> Call | None:
        return catalog.call_of(self.thread)

    @cached_property
    def blocked_call(self) -> Call | None:
        """The call that the thread stayed inside while it was watched."""
        call, motion, history = self.call, self.thread.motion, self.process.history
        if call is None or self.halted or self.wait_kind not in _PART_OF_A_CALL:
            return None
        if motion in (Motion.STILL, Motion.UNKNOWN) or call.kind is CallKind.RENDEZVOUS:
            return call
        recorded = history and not history.advanced and not all(c.finished for c in history.calls)
        polls = call.polls or call.kind is CallKind.NEW_GROUP or recorded
        return call if motion is Motion.REPEATING and polls else None

    @cached_property
    def duty(self) -> str:
        """The same for the threads that do the same job in different ranks."""
        if self.thread.python:
            return self.thread.name or self.thread.python[-1].function
        entries = glibc.above_runtime(self.thread.native)[-1:]
        return "".join(glibc.short_name(frame.function) for frame in entries)

    @cached_property
    def frame(self) -> Frame | None:
        return catalog.own_frame(self.thread.python)


@dataclass(eq=False)
class Meeting:
    """A call that needs all its members: one node, however many wait in it."""

    kind: CallKind
    operation: str
    group: str | None
    sequence: int | None
    present: tuple[int, ...]
    absent: tuple[int, ...]


@dataclass(frozen=True)
class Side:
    ranks: tuple[int, ...]
    operation: str
    detail: str = ""
    """What it passes, where that is the difference."""


class Difference(Enum):
    OPERATION = "operation"
    DTYPE = "dtype"
    SIZE = "size"
    ROOT = "root"


@dataclass(eq=False)
class Mismatch:
    """Calls that have been paired and cannot match."""

    difference: Difference
    group: str | None
    sequence: int | None
    sides: tuple[Side, ...]


class Fate(Enum):
    EXITED = "exited"
    NEVER_CAME = "never-came"
    UNSEEN = "unseen"


@dataclass(eq=False)
class Absentee:
    """A rank or a process of which there is no thread to look at."""

    rank: int | None
    fate: Fate
    process: Process | None = None


@dataclass(eq=False)
class Anyone:
    """Stands for any one of several ranks, as for a receive from any source."""

    ranks: tuple[int, ...]


Node = Actor | Meeting | Mismatch | Absentee | Anyone
