"""What each rank has issued, from whichever source. It knows of no thread, clock or snapshot."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import takewhile

from msgspec import Struct

from rankle.model.threads import Frame


class Pairing(Enum):
    """How the operations that belong together are found."""

    ORDER = "order"
    """By their number on the channel."""
    NAME = "name"
    PEER = "peer"
    """A send with its receive: by their envelopes, or by number where the channel has two ends."""
    PRESENCE = "presence"
    """No record is kept, so those that are under way at once are taken to belong together."""


@dataclass(frozen=True)
class Channel:
    """Where operations are paired: a process group, a communicator, a rendezvous."""

    library: str
    """What tells of its operations."""
    name: str | None
    members: tuple[int, ...] | None
    """None if they are not known."""
    pairing: Pairing
    backend: str = ""
    copy: Hashable = None
    """Tells it from others of the same name."""
    title: str = ""
    """What to call it, if not a group."""
    is_aligned: bool = True
    """False where the members' numbers were lined up by inference."""

    @cached_property
    def key(self) -> Hashable:
        """Equal on all members, although only some may know who those are."""
        return self.library, self.name, self.backend, self.copy


@dataclass(frozen=True)
class Queue:
    """Operations of one rank that run in the order in which they were issued."""

    name: str
    observed: bool = True
    """False if it is only assumed that they share it."""


class Envelope(Struct, frozen=True):
    """The key of a send or a receive. What is None is unknown or left open, and fits anything."""

    sends: bool
    peer: int | None
    tag: int | None = None
    context: Hashable = None


class Agreed(Struct, frozen=True):
    """What all sides of an operation must have in common. None where unknown or free to differ."""

    sequence: Hashable = None
    dtype: Hashable = None
    shape: Hashable = None
    size: Hashable = None
    root: Hashable = None


class Operation(Struct, frozen=True):
    """One member's side of a call. Alike members may share the object."""

    name: str
    """Empty if it is not known."""
    key: Hashable = None
    """A number, a name or an envelope, as the channel's pairing asks."""
    agreed: Agreed = Agreed()
    passes: str = ""
    """Its data, for display."""
    finished: bool = False
    needs_all: bool = True
    """False where a member may finish before the others start."""
    queue: Queue | None = None
    place: Frame | None = None
    timeout: float | None = None
    issued_at: float | None = None
    is_implicit: bool = False
    """A wrapper issued it by itself, so it is no match for a call of the user's."""
    is_moving: bool = False
    """Its data was seen to flow."""
    comes_from: int | None = None
    """The one member that it is expected to wait for."""
    started: bool = False
    """Its device was seen to begin it."""
    batch: Hashable = None
    """Neighbours in a queue that share this are under way together."""
    detached: bool = False
    """Nothing need be waiting for it."""
    stack: tuple[Frame, ...] = ()
    """The frames that issued it, where they are no longer its thread's."""


@dataclass(slots=True)
class Lane:
    """One member's operations on one channel. Alike members may share the object."""

    channel: Channel
    operations: dict[Hashable, Operation] = field(default_factory=dict)
    """By key, oldest first."""
    last: int = 0
    """The highest number, on a channel that pairs by order."""
    renewals: int = 0
    """How often the channel is seen to have been destroyed and made again."""
    done: int = 0
    """The highest number that is known to have finished, whether or not it has a row."""

    @property
    def unfinished(self) -> list[Operation]:
        return [each for each in self.operations.values() if not each.finished]


class Reach(Enum):
    """How far back a member's record goes. Either kind holds its latest operations."""

    WHOLE = "whole"
    RECENT = "recent"


Queued = tuple[Channel, Operation]


class Table:
    def __init__(self) -> None:
        self.lanes: dict[int, dict[Hashable, Lane]] = defaultdict(dict)
        """By member, and then by the key of the channel."""
        self.queues: dict[int, dict[Queue, list[Queued]]] = defaultdict(dict)
        """By member: its unfinished operations, oldest first."""
        self.overtaken: dict[int, list[Queued]] = defaultdict(list)
        """By member: unfinished operations that are in no queue, since later ones have finished."""
        self.reach: dict[tuple[str, int], Reach] = {}
        """By library and member. Without an entry, a missing row proves nothing."""
        self.vague: dict[tuple[str, int], set[str | None]] = defaultdict(set)
        """The channels on which a member is in some call that has no row. None stands for any."""

    def add(self, member: int, channel: Channel, *operations: Operation) -> None:
        """In the order in which they were issued."""
        lane = self.lanes[member].setdefault(channel.key, Lane(channel))
        for operation in operations:
            lane.operations[operation.key] = operation
            if channel.pairing is not Pairing.NAME and isinstance(operation.key, int):
                lane.last = operation.key
            self.enqueue(member, channel, operation)

    def enqueue(self, member: int, channel: Channel, operation: Operation) -> None:
        if operation.queue and not operation.finished:
            self.queues[member].setdefault(operation.queue, []).append((channel, operation))

    def head(self, member: int, queue: Queue) -> list[Queued]:
        """What that queue is at: its oldest operation, or batch."""
        queued = self.queues[member].get(queue, [])
        if not queued or (batch := queued[0][1].batch) is None:
            return queued[:1]
        return list(takewhile(lambda each: each[1].batch == batch, queued))

    def lane(self, member: int, channel: Channel) -> Lane | None:
        return self.lanes[member].get(channel.key) if member in self.lanes else None

    def lanes_of(self, member: int, library: str) -> Iterable[Lane]:
        lanes = self.lanes[member].values() if member in self.lanes else ()
        return (lane for lane in lanes if lane.channel.library == library)

    def absorb(self, other: "Table") -> None:
        """One that tells of other libraries."""
        for member, lanes in other.lanes.items():
            self.lanes[member] |= lanes
        for member, queues in other.queues.items():
            self.queues[member] |= queues
        self.reach |= other.reach
        self.vague |= other.vague
