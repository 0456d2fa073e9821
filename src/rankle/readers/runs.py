"""Tells apart the jobs whose files were given together, and the runs in one file."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from rankle.knowledge import catalog
from rankle.model.snapshot import LoggedJob
from rankle.model.times import seconds_between

_LONGEST_SILENCE = 4 * 3600
"""One rank's log may begin as long after another's has ended as a generous time-out."""
_SHORTEST_RESTART = 60
_MOST_RUNS = 1000


@dataclass
class _Facts:
    """Of one run in one file, or of a whole job."""

    file: str = ""
    number: int = 1
    id: str | None = None
    times: list[str] = field(default_factory=list)
    pids: dict[int, int] = field(default_factory=dict)
    """By global rank, as a launcher reports them."""
    launcher_ended_at: int = 0
    end_time: str = ""

    def contradicts(self, other: "_Facts") -> bool:
        if self.number != other.number or (self.id and other.id and self.id != other.id):
            return True
        if any(self.pids.get(rank, pid) != pid for rank, pid in other.pids.items()):
            return True
        gaps = [seconds_between(one, two) or 0 for one in self.times for two in other.times]
        is_apart = gaps and (min(gaps) > _LONGEST_SILENCE or max(gaps) < -_LONGEST_SILENCE)
        return bool(is_apart) and not (self.id and other.id)

    def add(self, other: "_Facts") -> None:
        self.id, times = self.id or other.id, [*self.times, *other.times]
        self.pids.update(other.pids)
        times.sort(
            key=lambda time: seconds_between(other.times[0], time) or 0 if other.times else 0
        )
        self.times = [*times[:1], *times[-1:]]


class Runs:
    """A file's later runs count as sources of their own, named `FILE (run 2)` and so on."""

    def __init__(self, entries: Sequence[str] = ()) -> None:
        """Each of `entries`, a file or a folder, is taken for a job of its own."""
        self._entries = set(entries)
        self._facts: dict[str, _Facts] = {}
        self._current: dict[str, str] = {}

    def _of(self, source: str) -> _Facts:
        if source not in self._facts:
            self._facts[source] = _Facts(source, id=catalog.job_named_in(source))
        return self._facts[source]

    def current(self, file: str) -> str:
        return self._current.get(file, file)

    def date(self, file: str, time: str) -> None:
        self._of(self.current(file)).times += [time] * bool(time)

    def identify(self, source: str, job: str) -> None:
        self._of(source).id = self._of(source).id or job

    def note_pid(self, source: str, rank: int, pid: int) -> None:
        self._of(source).pids[rank] = pid

    def note_end(self, source: str, line: int, when: str) -> None:
        """A launcher has said that its ranks are gone."""
        facts = self._of(source)
        facts.launcher_ended_at, facts.end_time = line, when or facts.end_time

    def is_long_after_end(self, source: str, when: str) -> bool:
        return (seconds_between(self._of(source).end_time, when) or 0) > _SHORTEST_RESTART

    def ended_at(self, source: str) -> int:
        return self._of(source).launcher_ended_at

    def begin_again(self, source: str) -> str:
        """For a sign of a start, which after such an end is a restart. Gives the source's name."""
        facts = self._of(source)
        if facts.launcher_ended_at and facts.number < _MOST_RUNS:
            source = self._current[facts.file] = f"{facts.file} (run {facts.number + 1})"
            self._facts.setdefault(source, _Facts(facts.file, facts.number + 1, facts.id))
        return source

    def jobs(self, failing: Collection[str], others: Collection[str]) -> list[LoggedJob]:
        """Each source is of the first job that it does not contradict.

        One that shows no failure starts no job of its own, unless a scheduler's id says so.
        """
        for source in [*failing, *others] if self._entries else ():
            # A node's log beside the jobs' own may concern any of them.
            entry, facts = self._entry_of(source), self._of(source)
            if entry and (source in failing or entry != facts.file):
                facts.id = facts.id or posixpath.splitext(entry)[0]
        found: list[tuple[_Facts, list[str]]] = []
        by_id: dict[tuple[str | None, int], list[tuple[_Facts, list[str]]]] = defaultdict(list)
        for source in sorted([*failing, *others], key=lambda each: self._of(each).id is None):
            facts = self._of(source)
            kin = by_id[facts.id, facts.number] if facts.id else found
            fitting = [job for job in kin if not job[0].contradicts(facts)]
            if not (source in failing or facts.id or len(fitting) == 1):
                fitting = [job for job in fitting if _shares_name(job[1][0], source)]
                if len(fitting) != 1:
                    continue
            if not fitting:
                fitting.append((_Facts(number=facts.number), []))
                found += fitting
                by_id[facts.id, facts.number] += fitting
            job = max(fitting, key=lambda each: [_shares_name(s, source) for s in each[1][:1]])
            job[0].add(facts)
            job[1].append(source)
        first = next((facts.times[0] for facts, _ in found if facts.times), "")
        found.sort(key=lambda job: self._lateness(first, job[1][0]))
        return [LoggedJob(sources[0], tuple(sources)) for _, sources in found]

    def _entry_of(self, source: str) -> str:
        path = self._of(source).file
        while path not in self._entries and path != posixpath.dirname(path):
            path = posixpath.dirname(path)
        return path if path in self._entries else ""

    def _lateness(self, first: str, source: str) -> tuple[float, int]:
        facts = self._of(source)
        began = next(iter(self._of(facts.file).times), "")
        return seconds_between(first, began) or 0, facts.number


def _shares_name(one: str, other: str) -> bool:
    """As `job.out` and `job.err` do."""
    return posixpath.splitext(one)[0] == posixpath.splitext(other)[0]
