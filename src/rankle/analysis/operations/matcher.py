"""Pairs the table's operations. Nothing else decides which calls belong together, or differ."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from rankle.analysis.grouping import grouped
from rankle.analysis.operations.table import (
    Channel,
    Envelope,
    Lane,
    Operation,
    Pairing,
    Reach,
    Table,
)
from rankle.model.ranks import Ranks


class Aspect(Enum):
    """The first in which operations differ is the one that is reported."""

    OPERATION = "operation"
    SEQUENCE = "sequence"
    DTYPE = "dtype"
    SHAPE = "shape"
    SIZE = "size"
    ROOT = "root"

    def of(self, operation: Operation) -> Hashable:
        if self is Aspect.OPERATION:
            return (operation.name, operation.is_implicit) if operation.name else None
        value: Hashable = getattr(operation.agreed, self.value)
        return value


@dataclass(frozen=True, eq=False)
class Side:
    """Members that agree."""

    ranks: tuple[int, ...]
    operation: Operation


@dataclass(frozen=True, eq=False)
class Mismatch:
    aspect: Aspect
    sides: tuple[Side, ...]

    @cached_property
    def by_size(self) -> list[Side]:
        """The odd side first, and the usual one last."""
        return sorted(self.sides, key=lambda side: (len(side.ranks), side.ranks))

    @property
    def is_tie(self) -> bool:
        return len(self.by_size[0].ranks) == len(self.by_size[-1].ranks)


@dataclass(frozen=True, eq=False)
class Match:
    """Operations that belong together, and where each member stands."""

    channel: Channel
    key: Hashable
    operations: Mapping[int, Operation]
    members: tuple[int, ...]
    present: tuple[int, ...]
    absent: tuple[int, ...]
    """Their records show that they have not issued it."""
    unknown: tuple[int, ...]
    outdated: tuple[int, ...]
    """Their records lack what others could not have finished without them, so are older."""
    mismatch: Mismatch | None
    finished: tuple[int, ...] = ()

    @property
    def sequence(self) -> int | None:
        is_numbered = self.channel.pairing is Pairing.ORDER
        return self.key if is_numbered and isinstance(self.key, int) else None


def compare(operations: Mapping[int, Operation]) -> Mismatch | None:
    """By member: the sides of one call."""
    distinct = {id(each): each for each in operations.values()}.values()
    for aspect in Aspect if len(distinct) > 1 else ():
        if len({aspect.of(each) for each in distinct} - {None}) > 1:
            sides = grouped((aspect.of(each), member) for member, each in operations.items())
            sides.pop(None, None)
            return Mismatch(aspect, tuple(Side(Ranks(r), operations[r[0]]) for r in sides.values()))
    return None


def first_difference(lanes: Mapping[int, Lane]) -> int | None:
    """The lowest number at which the members' operations cannot match."""
    distinct = {id(lane): lane for lane in lanes.values()}.values()
    if len(distinct) < 2:
        return None
    kinds = {(o.key, o.name, o.agreed) for lane in distinct for o in lane.operations.values()}
    unlike = (key for key, count in Counter(kind[0] for kind in kinds).items() if count > 1)
    numbers = sorted(key for key in unlike if isinstance(key, int))
    return next((number for number in numbers if compare(_row(lanes, number))), None)


def _row(lanes: Mapping[int, Lane], key: Hashable) -> dict[int, Operation]:
    return {member: each for member, lane in lanes.items() if (each := lane.operations.get(key))}


class Matches:
    """Each match is worked out when it is first asked for: most are long finished."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._known: dict[Hashable, Match] = {}

    def of(self, channel: Channel, key: Hashable) -> Match:
        if (channel, key) not in self._known:
            members = channel.members or tuple(self._users.get(channel.key, ()))
            lanes = {each: lane for each in members if (lane := self.table.lane(each, channel))}
            self._known[channel, key] = self._match(channel, key, members, lanes)
        return self._known[channel, key]

    def partners(
        self, member: int, channel: Channel, envelope: Envelope
    ) -> Iterator[tuple[int, Operation]]:
        """The sends that could fill this receive, or the receives that could take this send."""
        for peer in (channel.members or ()) if envelope.peer is None else (envelope.peer,):
            lane = self.table.lane(peer, channel)
            for key, operation in lane.operations.items() if lane else ():
                if isinstance(key, Envelope) and _fit(envelope, key) and key.peer in (member, None):
                    yield peer, operation

    @cached_property
    def numbered(self) -> list[dict[int, Lane]]:
        """For each channel that pairs by order, the lanes of the members that have used it."""
        alike: dict[Hashable, dict[int, Lane]] = defaultdict(dict)
        for member, lanes in self.table.lanes.items():
            for key, lane in lanes.items():
                if lane.channel.pairing is Pairing.ORDER:
                    members = lane.channel.members
                    alike[key, lane.renewals, members and (members[0], len(members))][member] = lane
        return list(alike.values())

    @cached_property
    def mismatches(self) -> list[Match]:
        """The first on each numbered channel, finished or not."""
        return [
            self._match(next(iter(lanes.values())).channel, number, tuple(lanes), lanes)
            for lanes in self.numbered
            if (number := first_difference(lanes)) is not None
        ]

    @cached_property
    def _users(self) -> dict[Hashable, list[int]]:
        return grouped((key, member) for member, lanes in self.table.lanes.items() for key in lanes)

    def _match(
        self, channel: Channel, key: Hashable, members: tuple[int, ...], lanes: Mapping[int, Lane]
    ) -> Match:
        operations = _row(lanes, key)
        is_numbered = channel.pairing in (Pairing.ORDER, Pairing.PEER)
        number = key if is_numbered and isinstance(key, int) else None
        present, lacking, unknown = [], [], []
        for member in members:
            lane, reach = lanes.get(member), self.table.reach.get((channel.library, member))
            vague = () if lane and reach else self.table.vague.get((channel.library, member), ())
            is_past = lane and number is not None and lane.last >= number
            if member in operations or is_past or channel.name in vague or None in vague:
                present.append(member)
            # A ring that has wrapped may have lost every call of a channel that is seldom used.
            elif reach is Reach.WHOLE or (reach and lane):
                lacking.append(member)
            else:
                unknown.append(member)
        needed = _last_shared(map(lanes.__getitem__, operations), number) if lacking else 0
        outdated = Ranks(m for m in lacking if (lanes[m].last if m in lanes else 0) < needed)
        absent = Ranks(member for member in lacking if member not in outdated)
        # With a member still to come, or data flowing, some may be in calls that were issued early.
        is_settled = channel.pairing is not Pairing.PRESENCE or (
            len(present) == len(members) and not any(o.is_moving for o in operations.values())
        )
        mismatch = (
            compare(operations) if is_settled and channel.pairing is not Pairing.PEER else None
        )
        finished = Ranks(m for m, lane in lanes.items() if number and lane.done >= number)
        standings = Ranks(present), absent, Ranks(unknown), outdated
        return Match(channel, key, operations, members, *standings, mismatch, finished)


def _fit(one: Envelope, other: Envelope) -> bool:
    pairs = (one.tag, other.tag), (one.context, other.context)
    return one.sends != other.sends and all(a == b or None in (a, b) for a, b in pairs)


def _last_shared(lanes: Iterable[Lane], number: int | None) -> int:
    """The last operation before this one that a member could not have finished alone."""
    distinct = {id(lane): lane for lane in lanes}.values()
    operations = (each for lane in distinct for each in lane.operations.items())
    done = (key for key, operation in operations if operation.finished and operation.needs_all)
    return max((key for key in done if isinstance(key, int) and key < (number or 0)), default=0)
