"""Who said what in the watchdog's lines, whose ranks are numbered within a process group."""

from collections import defaultdict
from dataclasses import dataclass, field

from rankle.analysis.rules.messages import LARGEST_LOGGED_WORLD, Log, number
from rankle.model.events import Event
from rankle.model.snapshot import DEFAULT_GROUP

_UNTOLD = "?"
NOT_IN_STEP = ("SEND", "RECV", "RECVANYSOURCE", "COALESCED")
ASSUMED = "`[Rank N]` counts within a process group, here taken to be one of all the ranks"


@dataclass
class GroupLines:
    name: str
    """`?` if the lines may be from several groups."""
    is_assumed: bool = False
    """Some of the lines name no group, and nothing speaks against this one."""
    timeouts: list[Event] = field(default_factory=list)
    statuses: list[Event] = field(default_factory=list)

    @property
    def is_one_group(self) -> bool:
        return self.name != _UNTOLD

    @property
    def is_world(self) -> bool:
        """It is the default group, or numbers its ranks in the same way, as a copy of it does."""
        return self.name == DEFAULT_GROUP or (
            self.is_one_group and all(map(_is_aligned, self.timeouts))
        )

    @property
    def has_pairs(self) -> bool:
        """Some time-out is of a send or a receive, whose number says nothing of other ranks'."""
        return any(e.fields.get("operation", "").upper() in NOT_IN_STEP for e in self.timeouts)

    def rank(self, event: Event) -> int | None:
        member = number(event, "member")
        return member if self.name == DEFAULT_GROUP and member is not None else event.rank

    def ranks(self, events: list[Event]) -> set[int]:
        return {rank for event in events if (rank := self.rank(event)) is not None}


def groups(log: Log) -> list[GroupLines]:
    """Those in which something timed out, the earliest first."""
    statuses = log["torch.status"]
    # A time-out's line names no group. The line of status that follows it does.
    named: dict[tuple[str | None, ...], set[str]] = defaultdict(set)
    for event in statuses:
        if "group" in event.fields and "sequence" in event.fields:
            named[_speech(event)].add(event.fields["group"])
    numbered = [event for event in statuses if "sequence" in event.fields]
    timeouts = _without_echoes(log["torch.timeout"]) or numbered

    def group_of(event: Event) -> str | None:
        names = named.get(_speech(event), set())
        return event.fields.get("group") or (min(names) if len(names) == 1 else None)

    untold = [event for event in timeouts if group_of(event) is None]
    calls: dict[str | None, set[str | None]] = defaultdict(set)
    for event in untold:
        if "operation" in event.fields:
            call = event.fields["operation"], event.fields.get("elements")
            calls[f"{event.fields.get('member')} {event.fields.get('sequence')}"].add(str(call))
    is_default = (
        all(event.rank is None or number(event, "member") in (None, event.rank) for event in untold)
        and all(len(each) == 1 for each in calls.values())
        and all(event.fields.get("group") in (None, DEFAULT_GROUP) for event in statuses)
    )
    fallback = DEFAULT_GROUP if is_default else _UNTOLD
    told = set(filter(None, map(group_of, timeouts)))
    if len(told) == 1 and all(map(_is_aligned, timeouts)) and not is_default:
        fallback = min(told)
    found: dict[str, GroupLines] = {}
    for event in timeouts:
        name = group_of(event) or fallback
        lines = found.setdefault(name, GroupLines(name))
        lines.timeouts.append(event)
        lines.is_assumed |= group_of(event) is None
    for event in statuses:
        if (name := event.fields.get("group") or fallback) in found:
            found[name].statuses.append(event)
    return list(found.values())


def silent_ranks(log: Log, waiting: set[int]) -> set[int]:
    size = max(log.world_size or 0, max([*waiting, *log.job.ranks], default=0) + 1)
    return set(range(min(size, LARGEST_LOGGED_WORLD))) - waiting


def counter(status: Event, name: str) -> int:
    """Calls are numbered from 1, and -1 stands for none."""
    return max(number(status, name) or 0, 0)


def _is_aligned(event: Event) -> bool:
    return event.rank is not None and event.rank == number(event, "member")


def _without_echoes(timeouts: list[Event]) -> list[Event]:
    """`what():` repeats a time-out without its rank, and an exception without its group."""
    told = {(e.source, rank) for e in timeouts if "member" in e.fields for rank in (e.rank, None)}
    timeouts = [e for e in timeouts if e.fields or (e.source, e.rank) not in told]

    def call(event: Event) -> tuple[str | None, ...]:
        return event.source, *map(event.fields.get, ("member", "sequence", "operation"))

    ranked = {call(event) for event in timeouts if event.rank is not None}
    return [event for event in timeouts if event.rank is not None or call(event) not in ranked]


def _speech(event: Event) -> tuple[str | None, ...]:
    return event.source, event.writer, event.fields.get("member"), event.fields.get("sequence")
