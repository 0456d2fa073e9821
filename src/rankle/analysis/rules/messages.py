"""What rules on a job's messages have to work with. The rules themselves are the frameworks'."""

import re
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto

from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Fault, Note, Standing, Words
from rankle.analysis.grouping import grouped
from rankle.analysis.job.index import Job
from rankle.analysis.rules.endings import is_fragment
from rankle.knowledge import catalog
from rankle.model.endings import Ending
from rankle.model.escapes import Escape
from rankle.model.events import Event
from rankle.model.report import Blame, Certainty, Verdict
from rankle.model.snapshot import Gap, GapKind, Process, Role, Seen
from rankle.model.wording import listed, name_ranks

RANK_BEHIND = Code(
    "rank-behind",
    Section.LATE,
    "A log shows that the awaited rank had not made the call.",
    "Take that rank's stack, or read its log.",
    "Logs that end at different moments of a healthy job differ in the same way.",
)

LARGEST_LOGGED_WORLD = 1 << 17
_NUMBER = re.compile(r"-?[0-9]{1,20}")
_OWN_FAULT = re.compile(r"CUDA error|HIP error|out of memory|ECC error", re.I)
_TORN_DOWN = (None, 0, 1, -signal.SIGTERM, -signal.SIGINT, -signal.SIGABRT, 128 + signal.SIGABRT)


def number(event: Event, name: str) -> int | None:
    text = event.fields.get(name, "")
    return int(text) if _NUMBER.fullmatch(text) else None


def members(event: Event) -> list[int]:
    """A field is cut where it grows too long, and then its last number may be half of one."""
    text = event.fields.get("members", "")
    found = [int(word) for word in re.findall(r"(?<![0-9])[0-9]{1,7}(?![0-9])", text)]
    return found[:-1] if len(text) >= 300 else found


def ranks_behind(events: Iterable[Event]) -> set[int]:
    return {event.rank for event in events if event.rank is not None}


def writers(events: Sequence[Event]) -> str:
    ranks = ranks_behind(events)
    others = dict.fromkeys(event.writer for event in events if event.rank is None)
    return listed([*([name_ranks(ranks)] if ranks else []), *others], 3)


def quote(events: Sequence[Event]) -> str:
    first = events[0]
    return f"{writers(events)} printed `{first.text[:200]}` ({first.source}:{first.line})"


class Weight(IntEnum):
    """Messages that state a fault are judged before those that show only its effects."""

    MACHINE = auto()
    DISAGREEMENT = auto()
    FAULT = auto()
    SETUP = auto()
    LOGGED_ERROR = auto()
    STOPPED = auto()
    SIGNALLED = auto()
    SUSPICION = auto()
    CONNECTION = auto()
    RENDEZVOUS = auto()
    LOST = auto()
    LATENESS = auto()
    TIME_OUT = auto()
    UNKNOWN_ERROR = auto()
    VICTIMS = auto()
    LEAD = auto()
    REMARK = auto()


@dataclass(frozen=True)
class Messages:
    """What a framework knows of its own messages. Its `rules` part gives this as `MESSAGES`."""

    rules: Sequence[tuple[Weight, Callable[["Log"], None]]] = ()
    victims: Callable[["Log"], Sequence[Event]] = lambda _: ()
    """The events that say only that a peer has gone."""
    dismissed: Mapping[str, str] = field(default_factory=dict)
    """By the kind of an event: why it is a red herring."""
    errors: str = ""
    """A pattern on the exceptions that only carry one of its messages."""
    aborts: tuple[str, ...] = ()
    """The kinds of event after which it aborts the writer."""
    sizes: tuple[str, ...] = ()
    """The kinds whose `size` is that of a group."""


class Log:
    def __init__(self, job: Job, known: Sequence[Messages]) -> None:
        self.job, self.known = job, known
        self.faults: list[Fault] = []
        self.weight = Weight.MACHINE
        """That of the rule which is being asked."""
        self.remarks: list[Note | Gap] = []
        events = sorted(job.snapshot.events, key=lambda event: (event.source, event.line))
        self._events = grouped((event.kind, event) for event in events)

    def __getitem__(self, kind: str) -> list[Event]:
        return self._events.get(kind, [])

    @property
    def is_explained(self) -> bool:
        """Whether a weightier message has given a cause."""
        return any(each.standing < Standing.LEAD for each in self.faults)

    @property
    def world_size(self) -> int | None:
        """As stated, or else the size of the largest communicator."""
        events = (event for each in self.known for kind in each.sizes for event in self[kind])
        sizes = [number(event, "size") or 0 for event in events]
        size = self.job.snapshot.world_size or max(sizes, default=0)
        return size if 0 < size <= LARGEST_LOGGED_WORLD else None

    @property
    def has_stacks(self) -> bool:
        return any(process.seen is not Seen.MESSAGES for process in self.job.snapshot.processes)

    def standing(self, complainers: Iterable[Event]) -> Standing:
        """Before the ranks' endings only if each of them is no more than this message's effect."""
        aborted = (event for each in self.known for kind in each.aborts for event in self[kind])
        events = [*complainers, *aborted]
        errors = [re.compile(each.errors, re.I) for each in self.known if each.errors]
        unranked = {number(event, "member") for event in events if event.rank is None}
        ranks = ranks_behind(events) | unranked
        ended = [p for p in self.job.snapshot.processes if p.ending and p.role is not Role.LAUNCHER]
        if self.weight < Weight.LOST:
            ended = [process for process in ended if not is_fragment(process)]
        is_all = not self.has_stacks and all(_follows(process, ranks, errors) for process in ended)
        return Standing.STATED if is_all else Standing.SYMPTOM

    def find(
        self,
        verdict: Verdict,
        standing: Standing,
        code: Code,
        headline: str,
        *,
        certainty: Certainty = Certainty.PROVEN,
        evidence: Iterable[str],
        help: str,
        culprits: Iterable[int] = (),
        waiting: Iterable[int] = (),
        blame: Blame | None = None,
    ) -> None:
        fault = Fault(
            code,
            verdict,
            Words(headline, help, list(evidence)),
            set(culprits),
            certainty=certainty,
            standing=standing,
            waiting=set(waiting),
            blame=blame,
            escapes=(Escape.UNWATCHED,) if verdict is Verdict.DEADLOCK else (),
        )
        self.faults.append(fault)

    def note(self, text: str) -> None:
        self.remarks.append(Note(text))

    def gap(self, what: str, why: str, help: str) -> None:
        self.remarks.append(Gap(what, why, help, GapKind.MISSING))


def _follows(process: Process, complainers: set[int | None], errors: list[re.Pattern[str]]) -> bool:
    ending = process.ending or Ending()
    crash, words = ending.crash, ending.last_words
    complained = process.rank is None or None in complainers or process.rank in complainers
    if words:
        is_the_message = any(each.search(words) for each in errors) and not _OWN_FAULT.search(words)
        return bool(catalog.symptom_in(words) or (complained and is_the_message))
    status = -crash.signal if crash else process.exit_status
    is_own_doing = status not in (None, 0, -signal.SIGTERM, -signal.SIGINT)
    return status in _TORN_DOWN and (not is_own_doing or complained)
