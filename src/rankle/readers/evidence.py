"""Gathers what the readers find, and makes one snapshot of it."""

import signal
from collections import defaultdict
from collections.abc import Hashable
from typing import Protocol

from msgspec.structs import replace

from rankle.knowledge import plugins, secrets
from rankle.model.endings import Ending
from rankle.model.events import Event
from rankle.model.snapshot import (
    FORMAT_VERSION,
    LARGEST_WORLD,
    Gap,
    Group,
    LoggedJob,
    Process,
    Snapshot,
)
from rankle.readers.merging import processes_of, settle_hosts, settle_ranks, writer_of
from rankle.readers.runs import Runs
from rankle.readers.speakers import Origin, Speaker, add_ending, add_thread

__all__ = ["Evidence", "Origin", "Speaker", "add_ending", "add_thread"]

_MOST_SPEAKERS = 200_000
_MOST_EVENTS_OF_A_KIND = 20_000
_LONGEST_TEXT = 300


class _Dated(Protocol):
    @property
    def when(self) -> str: ...


class Evidence:
    def __init__(self, runs: Runs | None = None) -> None:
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
        self.runs = runs or Runs()
        self.reading: _Dated | None = None
        """The line that the readers have been given, whose time goes to what they add."""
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
            self._global_ranks[origin.node] = rank - origin.local_rank

    @property
    def now(self) -> str:
        return self.reading.when if self.reading else ""

    def add_event(self, kind: str, origin: Origin, line: int, text: str, **fields: object) -> None:
        """The same kind and fields from the same writer are counted, not kept again."""
        self.add_long_event(kind, origin, line, text, _LONGEST_TEXT, fields)

    def add_long_event(
        self, kind: str, origin: Origin, line: int, text: str, most: int, fields: dict[str, object]
    ) -> None:
        speaker = self.speaker(origin)
        values = {name: _safe(str(value)) for name, value in fields.items() if value is not None}
        key = kind, origin, tuple(values.items())
        if known := self._events.get(key):
            self._events[key] = speaker, replace(known[1], count=known[1].count + 1)
        elif self._kinds[kind] < _MOST_EVENTS_OF_A_KIND:
            self._kinds[kind] += 1
            when = self.now if text else ""
            event = Event(kind, _safe(text, most), origin.source, line, fields=values, when=when)
            self._events[key] = speaker, event

    def add_place(self, origin: Origin, **names: object) -> None:
        """Says what else the writer, or its host, goes by: a `pid`, an `address`, a `bus` id."""
        was_recognised = origin.source in self.recognised
        self.add_event("place", origin, 0, "", **names)
        if not was_recognised:
            self.recognised.discard(origin.source)

    def sources_with_processes(self) -> list[str]:
        """Those that hold more than messages: stacks, calls or endings."""
        speakers = self._speakers.values()
        telling = (each for each in speakers if each.threads or each.history or each.ending)
        return list(dict.fromkeys(each.origin.source for each in telling))

    def snapshot(self) -> Snapshot:
        jobs = self._jobs()
        names = {source: job.name for job in jobs for source in job.sources}
        by_job: dict[str, list[Speaker]] = defaultdict(list)
        for each in self._speakers.values():
            by_job[names.get(each.origin.source, "")].append(each)
            if each.exit_status == -signal.SIGKILL and each.origin.source in self.out_of_memory:
                add_ending(each, Ending(out_of_memory=True))
        processes: list[Process] = []
        for name, speakers in by_job.items():
            settle_ranks(speakers, self.launchers, self._global_ranks)
            settle_hosts(speakers)
            processes += processes_of([each for each in speakers if not each.is_empty], name)
        events = tuple(
            replace(e, rank=who.rank, writer=writer_of(who), host=who.host, job=job)
            for who, e in self._events.values()
            for job in [names.get(e.source, "")]
        )
        is_plausible = (self.world_size or 0) <= LARGEST_WORLD and not jobs
        return Snapshot(
            FORMAT_VERSION,
            processes=tuple(processes),
            world_size=self.world_size if is_plausible else None,
            gaps=tuple(self.gaps),
            events=events,
            jobs=tuple(jobs),
        )

    def _jobs(self) -> list[LoggedJob]:
        """None if there is only one."""
        speakers = self._speakers.values()
        failing = dict.fromkeys(each.origin.source for each in speakers if each.ending)
        others = dict.fromkeys(each.origin.source for each in speakers)
        jobs = self.runs.jobs(failing, [each for each in others if each not in failing])
        return jobs if len(jobs) > 1 else []


def _safe(text: str, most: int = _LONGEST_TEXT) -> str:
    if len(text) < 12 and text.isalnum():
        return text
    return secrets.excerpt(text.strip(), most)
