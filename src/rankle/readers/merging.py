"""Works out which rank and host each speaker of one job is, and makes processes of them."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

from msgspec.structs import replace

from rankle.knowledge import catalog
from rankle.model.snapshot import Process, Role, Seen, State
from rankle.readers.speakers import Speaker, add_ending, add_thread


def settle_ranks(
    speakers: list[Speaker], launchers: Collection[str], first_ranks: Mapping[Hashable, int]
) -> None:
    """`launchers` are the sources whose tasks are nodes. `first_ranks` is by node."""
    nodes = {
        *launchers,
        *(
            each.origin.source
            for each in speakers
            if each.origin.task is not None
            and (each.origin.local_rank is not None or each.rank not in (None, each.origin.task))
        ),
    }
    by_pid: dict[int | None, list[Speaker]] = defaultdict(list)
    for each in speakers:
        if each.pid and each.rank is not None:
            by_pid[each.pid].append(each)
    for speaker in speakers:
        origin = speaker.origin
        if speaker.rank is not None or speaker.role is Role.LAUNCHER:
            continue
        alike = {each.rank for each in by_pid.get(speaker.pid, ()) if _may_be_one(each, speaker)}
        if len(alike) == 1:
            speaker.rank = alike.pop()
        elif origin.local_rank is not None and origin.node in first_ranks:
            speaker.rank = first_ranks[origin.node] + origin.local_rank
        elif origin.source not in nodes:
            speaker.rank = origin.task
        elif (
            origin.task is not None
            and speaker.exit_status is not None
            and origin.local_rank is None
            and not (speaker.ending and speaker.ending.crash)
        ):
            speaker.role = Role.LAUNCHER
    told = {each.rank for each in speakers if each.ending and not each.is_hearsay}
    for speaker in speakers:
        if speaker.is_hearsay and speaker.rank not in told:
            speaker.rank = None
    _match_causes_to_ranks(speakers)


def _may_be_one(one: Speaker, other: Speaker) -> bool:
    """Of two with one pid. Containers on different hosts give out the same ones."""
    hosts = one.origin.host or one.host, other.origin.host
    if all(hosts):
        return hosts[0] == hosts[1]
    local_ranks = {one.origin.local_rank, other.origin.local_rank} - {None}
    is_alike = len(local_ranks) < 2 and one.origin.task == other.origin.task
    return is_alike and one.origin.source == other.origin.source


def settle_hosts(speakers: list[Speaker]) -> None:
    """A label or a rank that one line ties to a host is on that host in every line."""
    hosts: dict[Hashable, set[str]] = defaultdict(set)
    for speaker in speakers:
        speaker.host = speaker.origin.host or speaker.host
        for key in _keys(speaker) if speaker.host else ():
            hosts[key].add(speaker.host)
    for _ in range(2):
        for speaker in speakers:
            found = (_one_of(hosts[key]) for key in _keys(speaker))
            speaker.host = speaker.host or next(filter(None, found), "")
            if speaker.host and speaker.rank is not None:
                hosts[speaker.rank].add(speaker.host)


def _keys(speaker: Speaker) -> list[Hashable]:
    origin = speaker.origin
    keys: list[Hashable] = [speaker.rank] * (speaker.rank is not None)
    return keys + [(origin.source, origin.task)] * (origin.task is not None)


def _one_of(names: set[str]) -> str:
    """Tools differ in whether they give a host's domain."""
    shortest = min(names, key=len, default="")
    return shortest * all(f"{name}.".startswith(f"{shortest}.") for name in names)


def _match_causes_to_ranks(speakers: list[Speaker]) -> None:
    """A launcher says who failed and an unprefixed message says how. One of each is a pair."""
    by_source: dict[tuple[str, int], list[Speaker]] = defaultdict(list)
    for speaker in speakers:
        ending = speaker.ending
        if ending and speaker.role is Role.RANK:
            status = -ending.crash.signal if ending.crash else speaker.exit_status
            by_source[speaker.origin.source, status or 1].append(speaker)
    for alike in by_source.values():
        known = (s for s in alike if not _is_anonymous(s))
        named = {(s.rank, s.origin.local_rank if s.rank is None else None): s for s in known}
        anonymous = [s for s in alike if _is_anonymous(s) and not _is_victim(s)]
        causes = [s for s in anonymous if _has_cause(s)]
        kinds = {_told_by(speaker) for speaker in causes}
        if len(named) > 1 or len(kinds) < len(causes) or not anonymous:
            continue
        owner = next(iter(named.values()), anonymous[0])
        for speaker in anonymous:
            speaker.rank, speaker.pid, speaker.origin = owner.rank, owner.pid, owner.origin


def _told_by(speaker: Speaker) -> tuple[bool, bool]:
    """Which kind of message. One crash may leave one of each; two of a kind are two crashes."""
    crash = speaker.ending.crash if speaker.ending else None
    return bool(crash and crash.native), bool(crash and speaker.threads)


def _is_anonymous(speaker: Speaker) -> bool:
    return speaker.rank is None and speaker.origin.local_rank is None


def _is_victim(speaker: Speaker) -> bool:
    return bool(speaker.ending and catalog.symptom_in(speaker.ending.last_words))


def _has_cause(speaker: Speaker) -> bool:
    return bool(speaker.ending and speaker.ending.is_explained)


def writer_of(speaker: Speaker) -> str:
    origin = speaker.origin
    if speaker.rank is not None:
        return f"rank {speaker.rank}"
    if speaker.pid and not origin.tag:
        return f"process {speaker.pid}" + (f" on {origin.host}" if origin.host else "")
    if origin.local_rank is not None:
        return f"local rank {origin.local_rank}" + (f" of {origin.tag}" if origin.tag else "")
    return origin.tag or speaker.host or origin.stream or f"a process in {origin.source}"


def processes_of(speakers: list[Speaker], job: str) -> tuple[Process, ...]:
    """One rank may speak in several sources. Two endings in two sources are two runs."""
    merged: dict[Hashable, list[Speaker]] = defaultdict(list)
    for speaker in speakers:
        key: Hashable = (speaker.rank, speaker.role) if speaker.rank is not None else speaker.origin
        if speaker.rank is None and speaker.pid and speaker.origin.local_rank is None:
            key = speaker.origin.host, speaker.pid, speaker.role
        into = next((each for each in merged[key] if _is_same_process(each, speaker)), None)
        if into is None:
            merged[key].append(dataclasses.replace(speaker))
        else:
            _absorb(into, speaker)
    everyone = [speaker for alike in merged.values() for speaker in alike]
    # Line numbers order the endings of one source, and say nothing across sources.
    ordered = len({each.origin.source for each in everyone if each.ending}) == 1
    taken: set[tuple[str, int]] = set()
    processes: list[Process] = []
    for speaker in everyone:
        # Every process needs an id of its own. One that is not known is negative.
        pid, ending = speaker.pid, speaker.ending
        if not pid or (speaker.host, pid) in taken:
            pid = -len(processes) - 1
        taken.add((speaker.host, pid))
        process = Process(
            pid=pid,
            role=speaker.role,
            rank=speaker.rank,
            local_rank=speaker.origin.local_rank,
            host=speaker.host,
            source=speaker.origin.source,
            seen=Seen.MOMENT if speaker.threads or speaker.history else Seen.MESSAGES,
            command=speaker.command or speaker.origin.tag.rpartition("pid=")[0].strip(),
            state=State.EXITED if ending else State.ALIVE,
            exit_status=speaker.exit_status,
            ending=ending if ordered or not ending else replace(ending, at=None),
            threads=tuple(speaker.threads.values()),
            history=speaker.history,
            groups=speaker.groups,
            versions=speaker.versions,
            settings=speaker.settings,
            job=job,
        )
        processes.append(process)
    return tuple(processes)


def _is_same_process(one: Speaker, other: Speaker) -> bool:
    if one.origin.source != other.origin.source and _has_cause(one) and _has_cause(other):
        return False
    return not (one.threads and other.threads and one.pid and other.pid and one.pid != other.pid)


def _absorb(into: Speaker, other: Speaker) -> None:
    into.pid, into.command = into.pid or other.pid, into.command or other.command
    into.host = into.host or other.host
    into.history, into.groups = into.history or other.history, into.groups or other.groups
    into.versions, into.settings = into.versions | other.versions, into.settings | other.settings
    into.exit_status = other.exit_status if into.exit_status is None else into.exit_status
    into.threads = dict(into.threads)
    for thread in other.threads.values():
        add_thread(into, thread)
    if other.ending:
        if not into.ending or (_has_cause(other) and not _has_cause(into)):
            # The ending's line is then one of the other's source.
            is_moved = into.origin.source != other.origin.source
            into.ending = into.ending and (
                replace(into.ending, line=0) if is_moved else into.ending
            )
            into.origin = dataclasses.replace(into.origin, source=other.origin.source)
        is_foreign = into.origin.source != other.origin.source
        add_ending(into, replace(other.ending, line=0) if is_foreign else other.ending)
