"""Gathers what the readers find, and makes one snapshot of it."""

import dataclasses
import signal
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from msgspec.structs import replace

from rankle.knowledge import catalog, plugins, secrets
from rankle.model.endings import Ending
from rankle.model.events import Event
from rankle.model.snapshot import (
    FORMAT_VERSION,
    LARGEST_WORLD,
    Gap,
    Group,
    History,
    Process,
    Role,
    Seen,
    Snapshot,
    State,
)
from rankle.model.threads import Gil, Thread

_MOST_SPEAKERS = 200_000
_MOST_EVENTS_OF_A_KIND = 20_000
_LONGEST_TEXT = 300


@dataclass(frozen=True)
class Origin:
    """All that is known of who wrote something."""

    source: str
    rank: int | None = None
    """Global. From a prefix, a label or a file's name."""
    local_rank: int | None = None
    task: int | None = None
    """A scheduler's label: a rank, unless each task is a launcher."""
    tag: str = ""
    """Any other prefix that tells writers apart, such as a pod or an actor."""
    host: str = ""
    pid: int | None = None


@dataclass(eq=False)
class Speaker:
    """One writer in one source. Readers fill it in; speakers of one rank are merged at the end."""

    origin: Origin
    rank: int | None
    pid: int | None
    role: Role = Role.RANK
    command: str = ""
    threads: dict[int, Thread] = field(default_factory=dict)
    """The main thread comes first."""
    ending: Ending | None = None
    exit_status: int | None = None
    history: History | None = None
    groups: tuple[Group, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not (self.threads or self.ending or self.history or self.versions or self.settings)


class Evidence:
    def __init__(self) -> None:
        self.world_size: int | None = None
        self.gaps: list[Gap] = []
        self.recognised: set[str] = set()
        """The sources in which a reader has found something."""
        self.launchers: set[str] = set()
        """The sources that show one launcher on each node, so that their tasks are nodes."""
        self.with_exits: set[str] = set()
        """The sources in which a launcher, a shell or a runtime has reported an exit."""
        self.out_of_memory: set[str] = set()
        """The sources which say that the kernel has killed for want of memory."""
        self.failures: dict[str | None, Gap] = {}
        """By framework, the first error of any of its readers."""
        self._speakers: dict[Origin, Speaker] = {}
        self._events: dict[Hashable, tuple[Speaker, Event]] = {}
        self._kinds: dict[str, int] = defaultdict(int)
        self._groups: dict[Group, Group] = {}
        self._global_ranks: dict[Hashable, int] = {}

    def speaker(self, origin: Origin) -> Speaker:
        """Asking for one marks its source as recognised."""
        self.recognised.add(origin.source)
        if origin.rank is not None and origin.local_rank is not None:
            self.link(origin, origin.rank)
        if origin not in self._speakers:
            speaker = Speaker(origin, origin.rank, origin.pid)
            if len(self._speakers) >= _MOST_SPEAKERS:
                return speaker
            self._speakers[origin] = speaker
        return self._speakers[origin]

    def absorb(self, other: "Evidence") -> None:
        """Takes over what was found in pickles that this has not read."""
        self.world_size = max(self.world_size or 0, other.world_size or 0) or None
        self.gaps += other.gaps
        self.recognised |= other.recognised
        self._events |= other._events
        self._speakers |= other._speakers
        for speaker in other._speakers.values():
            speaker.groups = tuple(self._groups.setdefault(g, g) for g in speaker.groups)

    def note_failure(self, framework: str | None, error: Exception) -> None:
        """A reader has raised. Those for stacks, tracebacks and exits belong to no framework."""
        if framework in self.failures:
            return
        why = secrets.excerpt(f"its reader failed with {error!r}", _LONGEST_TEXT)
        own = Gap("a stack, a traceback or an exit", why, "report this")
        self.failures[framework] = plugins.gap_for(framework, error) if framework else own

    def link(self, origin: Origin, rank: int) -> None:
        """Says which global rank the origin's local rank is, and so those of its whole node."""
        if origin.local_rank is not None:
            self._global_ranks[_node(origin)] = rank - origin.local_rank

    def add_event(self, kind: str, origin: Origin, line: int, text: str, **fields: object) -> None:
        """The same kind and fields from the same writer are counted, not kept again."""
        speaker = self.speaker(origin)
        values = {name: _safe(str(value)) for name, value in fields.items() if value is not None}
        key = kind, origin, tuple(values.items())
        if known := self._events.get(key):
            self._events[key] = speaker, replace(known[1], count=known[1].count + 1)
        elif self._kinds[kind] < _MOST_EVENTS_OF_A_KIND:
            self._kinds[kind] += 1
            event = Event(kind, _safe(text), origin.source, line, fields=values)
            self._events[key] = speaker, event

    def sources_with_processes(self) -> list[str]:
        """Those that hold more than messages: stacks, calls or endings."""
        speakers = self._speakers.values()
        telling = (each for each in speakers if each.threads or each.history or each.ending)
        return list(dict.fromkeys(each.origin.source for each in telling))

    def snapshot(self) -> Snapshot:
        speakers = list(self._speakers.values())
        for each in speakers:
            if each.exit_status == -signal.SIGKILL and each.origin.source in self.out_of_memory:
                add_ending(each, Ending(out_of_memory=True))
        self._settle_ranks(speakers)
        _match_causes_to_ranks(speakers)

        events = tuple(
            replace(event, rank=who.rank, writer=_writer(who))
            for who, event in self._events.values()
        )
        return Snapshot(
            FORMAT_VERSION,
            processes=_processes([speaker for speaker in speakers if not speaker.is_empty]),
            world_size=self.world_size if (self.world_size or 0) <= LARGEST_WORLD else None,
            gaps=tuple(self.gaps),
            events=events,
        )

    def _settle_ranks(self, speakers: list[Speaker]) -> None:
        nodes = self.launchers | {
            each.origin.source
            for each in speakers
            if each.origin.task is not None
            and (each.origin.local_rank is not None or each.rank not in (None, each.origin.task))
        }
        by_pid: dict[Hashable, int] = {
            (each.origin.source, each.origin.host, each.pid): each.rank
            for each in speakers
            if each.pid and each.rank is not None
        }
        for speaker in speakers:
            origin = speaker.origin
            if speaker.rank is not None or speaker.role is Role.LAUNCHER:
                continue
            if origin.local_rank is not None and _node(origin) in self._global_ranks:
                speaker.rank = self._global_ranks[_node(origin)] + origin.local_rank
            elif (origin.source, origin.host, speaker.pid) in by_pid:
                speaker.rank = by_pid[origin.source, origin.host, speaker.pid]
            elif origin.source not in nodes:
                speaker.rank = origin.task
            elif (
                origin.task is not None
                and speaker.exit_status is not None
                and origin.local_rank is None
                and not (speaker.ending and speaker.ending.crash)
            ):
                speaker.role = Role.LAUNCHER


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


def _node(origin: Origin) -> Hashable:
    return origin.source, origin.task, origin.tag


def _safe(text: str) -> str:
    if len(text) < 12 and text.isalnum():
        return text
    return secrets.excerpt(text.strip(), _LONGEST_TEXT)


def _writer(speaker: Speaker) -> str:
    origin = speaker.origin
    if speaker.rank is not None:
        return f"rank {speaker.rank}"
    if speaker.pid:
        return f"process {speaker.pid}" + (f" on {origin.host}" if origin.host else "")
    if origin.local_rank is not None:
        return f"local rank {origin.local_rank}" + (f" of {origin.tag}" if origin.tag else "")
    return origin.tag or f"a process in {origin.source}"


def _processes(speakers: list[Speaker]) -> tuple[Process, ...]:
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
        if not pid or (speaker.origin.host, pid) in taken:
            pid = -len(processes) - 1
        taken.add((speaker.origin.host, pid))
        process = Process(
            pid=pid,
            role=speaker.role,
            rank=speaker.rank,
            local_rank=speaker.origin.local_rank,
            host=speaker.origin.host,
            source=speaker.origin.source,
            seen=Seen.MOMENT if speaker.threads or speaker.history else Seen.MESSAGES,
            command=speaker.command,
            state=State.EXITED if ending else State.ALIVE,
            exit_status=speaker.exit_status,
            ending=ending if ordered or not ending else replace(ending, at=None),
            threads=tuple(speaker.threads.values()),
            history=speaker.history,
            groups=speaker.groups,
            versions=speaker.versions,
            settings=speaker.settings,
        )
        processes.append(process)
    return tuple(processes)


def _is_same_process(one: Speaker, other: Speaker) -> bool:
    if one.origin.source != other.origin.source and _has_cause(one) and _has_cause(other):
        return False
    return not (one.threads and other.threads and one.pid and other.pid and one.pid != other.pid)


def _absorb(into: Speaker, other: Speaker) -> None:
    into.pid, into.command = into.pid or other.pid, into.command or other.command
    into.history, into.groups = into.history or other.history, into.groups or other.groups
    into.versions, into.settings = into.versions | other.versions, into.settings | other.settings
    into.exit_status = other.exit_status if into.exit_status is None else into.exit_status
    into.threads = dict(into.threads)
    for thread in other.threads.values():
        add_thread(into, thread)
    if other.ending:
        add_ending(into, other.ending)


def add_thread(speaker: Speaker, thread: Thread) -> None:
    """A second dump of a thread adds what the first lacked, as gdb's does to py-spy's."""
    if known := speaker.threads.get(thread.tid):
        thread = replace(
            thread,
            name=known.name if known.python or not thread.name else thread.name,
            python=thread.python or known.python,
            native=thread.native or known.native,
            gil=known.gil if thread.gil is Gil.UNKNOWN else thread.gil,
        )
    speaker.threads[thread.tid] = thread


def add_ending(speaker: Speaker, ending: Ending) -> None:
    """A process's end is told in pieces: a message, a stack, then its launcher's summary."""
    if (known := speaker.ending) is None:
        speaker.ending = ending
        return
    crash = known.crash or ending.crash
    if known.crash and (later := ending.crash):
        crash = replace(
            known.crash,
            exception_type=known.crash.exception_type or later.exception_type,
            message=known.crash.message or later.message,
            native=known.crash.native or later.native,
            python=known.crash.python or later.python,
            address=later.address if known.crash.address is None else known.crash.address,
        )
    speaker.ending = replace(
        known,
        at=min((at for at in (known.at, ending.at) if at is not None), default=None),
        crash=crash,
        raised=known.raised or ending.raised,
        out_of_memory=known.out_of_memory or ending.out_of_memory,
    )
