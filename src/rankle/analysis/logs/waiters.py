"""Who said what in the watchdog's lines, whose ranks are numbered within a process group."""

from collections import defaultdict
from dataclasses import dataclass, field

from rankle.analysis.logs.log import Log, number
from rankle.model.clues import Clue
from rankle.model.snapshot import DEFAULT_GROUP

_UNTOLD = "?"


@dataclass
class GroupLines:
    name: str
    """`?` if the lines may be from several groups."""
    is_assumed: bool = False
    """Some of the lines name no group, and nothing speaks against this one."""
    timeouts: list[Clue] = field(default_factory=list)
    statuses: list[Clue] = field(default_factory=list)

    @property
    def is_one_group(self) -> bool:
        return self.name != _UNTOLD

    @property
    def is_world(self) -> bool:
        """It is the default group, or numbers its ranks in the same way, as a copy of it does."""
        return self.name == DEFAULT_GROUP or (
            self.is_one_group and all(map(_is_aligned, self.timeouts))
        )

    def rank(self, clue: Clue) -> int | None:
        member = number(clue, "member")
        return member if self.name == DEFAULT_GROUP and member is not None else clue.rank

    def ranks(self, clues: list[Clue]) -> set[int]:
        return {rank for clue in clues if (rank := self.rank(clue)) is not None}


def groups(log: Log) -> list[GroupLines]:
    """Those in which something timed out, the earliest first."""
    statuses = log["torch.status"]
    # A time-out's line names no group. The line of status that follows it does.
    named: dict[tuple[str | None, ...], set[str]] = defaultdict(set)
    for clue in statuses:
        if "group" in clue.fields and "sequence" in clue.fields:
            named[_speech(clue)].add(clue.fields["group"])
    timeouts = _without_echoes(log["torch.timeout"]) or [
        clue for clue in statuses if "sequence" in clue.fields
    ]

    def group_of(clue: Clue) -> str | None:
        names = named.get(_speech(clue), set())
        return clue.fields.get("group") or (min(names) if len(names) == 1 else None)

    untold = [clue for clue in timeouts if group_of(clue) is None]
    calls: dict[str | None, set[str | None]] = defaultdict(set)
    for clue in untold:
        if "operation" in clue.fields:
            call = clue.fields["operation"], clue.fields.get("elements")
            calls[f"{clue.fields.get('member')} {clue.fields.get('sequence')}"].add(str(call))
    is_default = (
        all(clue.rank is None or number(clue, "member") in (None, clue.rank) for clue in untold)
        and all(len(each) == 1 for each in calls.values())
        and all(clue.fields.get("group") in (None, DEFAULT_GROUP) for clue in statuses)
    )
    fallback = DEFAULT_GROUP if is_default else _UNTOLD
    told = set(filter(None, map(group_of, timeouts)))
    if len(told) == 1 and all(map(_is_aligned, timeouts)) and not is_default:
        fallback = min(told)
    found: dict[str, GroupLines] = {}
    for clue in timeouts:
        name = group_of(clue) or fallback
        lines = found.setdefault(name, GroupLines(name))
        lines.timeouts.append(clue)
        lines.is_assumed |= group_of(clue) is None
    for clue in statuses:
        if (name := clue.fields.get("group") or fallback) in found:
            found[name].statuses.append(clue)
    return list(found.values())


def _is_aligned(clue: Clue) -> bool:
    return clue.rank is not None and clue.rank == number(clue, "member")


def _without_echoes(timeouts: list[Clue]) -> list[Clue]:
    """`what():` repeats a time-out without the prefix that gives its rank."""

    def call(clue: Clue) -> tuple[str | None, ...]:
        return clue.source, *map(clue.fields.get, ("member", "sequence", "operation"))

    ranked = {call(clue) for clue in timeouts if clue.rank is not None}
    return [clue for clue in timeouts if clue.rank is not None or call(clue) not in ranked]


def _speech(clue: Clue) -> tuple[str | None, ...]:
    return clue.source, clue.writer, clue.fields.get("member"), clue.fields.get("sequence")
