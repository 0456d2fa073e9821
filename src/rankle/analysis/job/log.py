"""A job's events, indexed, and what the rules have made of them so far."""

import re
import signal
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rankle.analysis.findings.fault import Judged, Reading, Standing
from rankle.analysis.job.index import Job
from rankle.knowledge import catalog
from rankle.model.escapes import Escape
from rankle.model.events import Event
from rankle.model.report import Certainty, Finding, Verdict
from rankle.model.snapshot import Gap, Process, Role
from rankle.model.wording import listed, name_ranks

LARGEST_WORLD = 1 << 17
_NUMBER = re.compile(r"-?[0-9]{1,20}")
_LIBRARY_ERROR = re.compile(
    r"nccl|gloo|c10d|horovod|Dist\w{1,10}Error|Rendezvous|process group|monitoredBarrier", re.I
)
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


def ranks_of(events: Iterable[Event]) -> set[int]:
    return {event.rank for event in events if event.rank is not None}


def writers(events: Sequence[Event]) -> str:
    ranks = ranks_of(events)
    others = dict.fromkeys(event.writer for event in events if event.rank is None)
    return listed([*([name_ranks(ranks)] if ranks else []), *others], 3)


def quote(events: Sequence[Event]) -> str:
    first = events[0]
    return f"{writers(events)} printed `{first.text[:200]}` ({first.source}:{first.line})"


class Log:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.reading = Reading()
        self._events: dict[str, list[Event]] = defaultdict(list)
        for event in sorted(job.snapshot.events, key=lambda event: (event.source, event.line)):
            self._events[event.kind].append(event)

    def __getitem__(self, kind: str) -> list[Event]:
        return self._events.get(kind, [])

    @property
    def is_explained(self) -> bool:
        return any(each.standing is not Standing.LEAD for each in self.reading.judged)

    @property
    def world_size(self) -> int | None:
        """As stated, or else the size of the largest communicator."""
        sizes = [number(event, "size") or 0 for event in self["nccl.init-complete"]]
        size = self.job.snapshot.world_size or max(sizes, default=0)
        return size if 0 < size <= LARGEST_WORLD else None

    @property
    def has_stacks(self) -> bool:
        return any(process.threads or process.history for process in self.job.snapshot.processes)

    def standing(self, complainers: Iterable[Event]) -> Standing:
        """Before the ranks' endings only if each of them is no more than this message's effect."""
        # The watchdog also aborts the ranks that only hear of a time-out.
        events = [*complainers, *self["torch.timeout"], *self["torch.status"]]
        ranks = ranks_of(events) | {
            number(event, "member") for event in events if event.rank is None
        }
        ended = [p for p in self.job.snapshot.processes if p.ending and p.role is not Role.LAUNCHER]
        is_all = not self.has_stacks and all(_follows(process, ranks) for process in ended)
        return Standing.CAUSE if is_all else Standing.SYMPTOM

    def find(
        self,
        verdict: Verdict,
        standing: Standing,
        code: str,
        headline: str,
        *,
        certainty: Certainty,
        evidence: Iterable[str],
        help: str,
        culprits: Iterable[int] = (),
        waiting: Iterable[int] = (),
    ) -> None:
        blamed = set(culprits)
        finding = Finding(
            code=code,
            headline=headline,
            certainty=certainty,
            culprit_ranks=tuple(sorted(blamed)),
            waiting_ranks=tuple(sorted(set(waiting) - blamed)),
            places=(),
            evidence=tuple(filter(None, evidence)),
            help=help,
            escapes=(Escape.UNWATCHED,) if verdict is Verdict.DEADLOCK else (),
        )
        self.reading.judged.append(Judged(verdict, finding, standing))

    def note(self, text: str) -> None:
        self.reading.notes.append(text)

    def gap(self, what: str, why: str, help: str) -> None:
        self.reading.gaps.append(Gap(what, why, help))


def _follows(process: Process, complainers: set[int | None]) -> bool:
    ending = process.ending
    crash, raised = (ending.crash, ending.raised) if ending else (None, None)
    words = f"{raised.type}: {raised.message}" if raised else ""
    if crash and crash.exception_type:
        words = f"{crash.exception_type}: {crash.message}"
    complained = process.rank is None or None in complainers or process.rank in complainers
    if words:
        is_the_message = (
            complained and _LIBRARY_ERROR.search(words) and not _OWN_FAULT.search(words)
        )
        return bool(catalog.symptom_in(words) or is_the_message)
    status = -crash.signal if crash else process.exit_status
    is_own_doing = status not in (None, 0, -signal.SIGTERM, -signal.SIGINT)
    return status in _TORN_DOWN and (not is_own_doing or complained)
