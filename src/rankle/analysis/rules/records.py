"""Ranks of which only a record of calls is known: who has not issued what others wait in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Basis, Fault, Note, Standing, Words
from rankle.analysis.graph.histories import HISTORY, cut_short
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Matches
from rankle.analysis.operations.table import Channel, Pairing
from rankle.analysis.rules.failures import symptom_of
from rankle.knowledge import catalog
from rankle.model.report import Certainty, Place, Verdict
from rankle.model.snapshot import Collective
from rankle.model.wording import name_ranks, ranks_do

CALL_NEVER_ISSUED = Code(
    "call-never-issued",
    Section.LATE,
    "A dump shows that the awaited rank had not made the call.",
    "Take that rank's stack, or read its log.",
    "Dumps taken at different moments of a healthy job differ in the same way.",
)
DUMP_MISSING = Code(
    "dump-missing",
    Section.UNKNOWN,
    "The waits lead to ranks that left no dump.",
    "Look at that node; the gaps say what is missing.",
    "Those ranks may be well, and merely out of sight.",
)
NO_CALL_PENDING = Code(
    "no-call-pending",
    Section.UNKNOWN,
    "Every call in the dumps has ended.",
    "Take the job's stacks.",
    "A healthy job gives the same picture.",
)

_MOST_CALLS_SHOWN = 4
_STACKS = "`rankle attach PID` or `py-spy dump --native --pid PID`"
_fault = partial(
    Fault, certainty=Certainty.POSSIBLE, standing=Standing.SYMPTOM, basis=Basis.OPERATIONS
)


@dataclass
class _Awaited:
    """A call that is the oldest unfinished one of some ranks."""

    call: Collective
    absent: Sequence[int]
    unknown: Sequence[int]
    waiting: list[int] = field(default_factory=list)

    @property
    def fact(self) -> str:
        issued = ranks_do(self.waiting, f"has issued {_name(self.call)}")
        return issued + phrases.at_frame(self.call.place)


def never_issued(job: Job, matches: Matches) -> Iterator[Fault | Note]:
    records = _Records(job, matches)
    # After a mismatch, who has got how far says nothing more.
    if not records.calls or matches.mismatches:
        return
    if awaited := records.awaited():
        fault = records.held_up(awaited) or records.unknown(awaited)
    else:
        fault = records.one_behind() or records.nothing_pending()
    if fault:
        yield fault
    if records.outdated:
        yield Note(
            f"the dump of {name_ranks(records.outdated)} seems older than the others, which have "
            "finished calls that it lacks"
        )


class _Records:
    def __init__(self, job: Job, matches: Matches) -> None:
        self._job, self._matches, self._table = job, matches, matches.table
        unwatched = ((rank, each) for rank, each in job.ranks.items() if not each.was_watched)
        self.calls = {rank: each.history.calls for rank, each in unwatched if each.history}
        self._busy = {r for r, calls in self.calls.items() if not all(c.finished for c in calls)}
        self.outdated: set[int] = set()

    def awaited(self) -> list[_Awaited]:
        """Each rank's oldest unfinished collective in each group, and its sends and receives."""
        found: dict[object, _Awaited] = {}
        for rank in filter(self._busy.__contains__, self.calls):
            unfinished = (call for call in reversed(self.calls[rank]) if not call.finished)
            for kind, call in {_kind(call): call for call in unfinished}.items():
                if (key := (kind, None if call.point_to_point else call.sequence)) not in found:
                    found[key] = self._standings(rank, call)
                found[key].waiting.append(rank)
        return sorted(found.values(), key=lambda each: each.call.issued_at or 0)

    def _standings(self, rank: int, call: Collective) -> _Awaited:
        if call.point_to_point:
            peers = [] if call.peer is None else [call.peer]
            is_known = (HISTORY, call.peer) in self._table.reach
            return _Awaited(call, peers * is_known, peers * (not is_known))
        members = self._job.members(self._job.ranks[rank], call.group)
        channel = Channel(HISTORY, call.group, members, Pairing.ORDER, call.backend)
        match = self._matches.of(channel, call.sequence)
        self.outdated.update(match.outdated)
        return _Awaited(call, match.absent, match.unknown)

    def _is_unexplained(self, rank: int) -> bool:
        """Whether nothing else says what the rank was doing."""
        process = self._job.ranks[rank]
        has_failed = process.ending and process.ending.is_explained and not symptom_of(process)
        return not (rank in self._busy or process.threads or has_failed)

    def held_up(self, awaited: list[_Awaited]) -> Fault | None:
        held_up = [each for each in awaited if any(map(self._is_unexplained, each.absent))]
        if not held_up:
            return None
        held_up.sort(key=lambda each: each.call.point_to_point)
        culprits = {r for each in held_up for r in each.absent if self._is_unexplained(r)}
        first, shown = held_up[0], held_up[:_MOST_CALLS_SHOWN]
        call, waits = first.call, ranks_do(first.waiting, "waits")
        what = f"has not issued {_name(call)}, in which {waits}"
        if call.point_to_point:
            what = f"has no call under way, while {waits} in `{call.operation}`"
        facts = [
            *(f"{each.fact}, and not finished" for each in shown),
            *self._last_calls(culprits),
            "a dump shows what a rank had issued when it was taken, not what it was doing",
            catalog.backend_named(call.backend).blind_spot,
        ]
        # A send can finish before its receive does, so its sender may have done its part.
        is_unsure = call.point_to_point and call.operation.startswith("recv")
        headline = ranks_do(culprits.intersection(first.absent), what)
        if others := culprits.difference(first.absent):
            headline += f"; {ranks_do(others, 'is')} awaited in other groups"
        words = Words(headline, _look_at(culprits), facts)
        fault = _fault(CALL_NEVER_ISSUED, Verdict.STALL, words, culprits, places=_places(shown))
        certainty = Certainty.POSSIBLE if is_unsure else Certainty.LIKELY
        return replace(fault, certainty=certainty, waiting=self._busy)

    def unknown(self, awaited: list[_Awaited]) -> Fault | None:
        """Every rank whose dump tells has issued the call, which leaves those whose does not."""
        for each in awaited:
            unseen = [rank for rank in each.unknown if not self._job.main_of(rank)]
            if each.absent or not unseen:
                continue
            given = self.calls.keys() | cut_short(self._job)
            # Where few dumps were given, that one is missing means nothing.
            is_missing, are_few = given.isdisjoint(unseen), 2 * len(unseen) < len(self._job.world)
            is_suspect = is_missing and are_few and not self.outdated
            lack = "has no dump" + " that shows whether it was issued" * (not is_missing)
            doubt = (
                "a rank that has raised, died or hung on its own often writes no dump; "
                "but the file may only have been left behind"
            )
            words = Words(
                f"{ranks_do(each.waiting, f'waits in {_name(each.call)}')}, "
                f"and {ranks_do(unseen, lack)}",
                f"add the whole dump of {name_ranks(unseen)}, or look for an error in its log",
                [each.fact, doubt * is_suspect],
            )
            fault = _fault(DUMP_MISSING, Verdict.INCONCLUSIVE, words, unseen * is_suspect)
            # It must not hide that the job failed.
            standing = Standing.LEAD if self._job.snapshot.has_endings else Standing.SYMPTOM
            return replace(fault, standing=standing, waiting=each.waiting, places=_places([each]))
        return None

    def one_behind(self) -> Fault | None:
        """A call that ends in a time-out is recorded just as one that succeeded."""
        furthest: dict[object, tuple[int, Collective]] = {}
        for rank, calls in self.calls.items():
            for kind, call in {_kind(c): c for c in calls if not c.point_to_point}.items():
                if kind not in furthest or call.sequence > furthest[kind][1].sequence:
                    furthest[kind] = rank, call
        for rank, call in furthest.values():
            last = self._standings(rank, call)
            if not (behind := list(filter(self._is_unexplained, last.absent))) or self.outdated:
                continue
            channel = Channel(HISTORY, call.group, None, Pairing.ORDER, call.backend)
            last.waiting += self._matches.of(channel, call.sequence).operations
            lacks = ranks_do(behind, f"has not issued {_name(call)}")
            headline = f"{lacks}, the last call of {name_ranks(last.waiting)}"
            doubt = (
                "the call has ended where it was issued: either in an error such as a "
                "time-out, or the dumps were taken at different moments"
            )
            words = Words(headline, _look_at(behind), [*self._last_calls(behind), doubt])
            fault = _fault(CALL_NEVER_ISSUED, Verdict.STALL, words, behind, waiting=last.waiting)
            return replace(fault, places=_places([last]))
        return None

    def nothing_pending(self) -> Fault:
        doubt = "no call in them is mismatched; a job that is well leaves the same picture"
        words = Words(
            f"every call in the dumps of {name_ranks(self.calls)} has ended",
            f"if the job hung, it did so outside these calls: take its stacks with {_STACKS}",
            [*self._last_calls(self.calls), doubt],
        )
        return _fault(NO_CALL_PENDING, Verdict.INCONCLUSIVE, words, standing=Standing.LEAD)

    def _last_calls(self, ranks: Iterable[int]) -> list[str]:
        alike: dict[str, list[int]] = defaultdict(list)
        for rank in ranks:
            history = self._job.ranks[rank].history
            is_partial = history and history.wrapped
            phrase = "has nothing unfinished" if is_partial else "has issued no call at all"
            if calls := self.calls.get(rank):
                phrase = f"has nothing unfinished; the last call was {_name(calls[-1])}"
                phrase += phrases.at_frame(calls[-1].place)
            alike[phrase].append(rank)
        return [ranks_do(r, phrase) for phrase, r in alike.items()][:_MOST_CALLS_SHOWN]


def _kind(call: Collective) -> tuple[str, str]:
    return call.group, call.operation if call.point_to_point else call.backend


def _name(call: Collective) -> str:
    number = None if call.point_to_point else call.sequence
    return f"`{call.operation}` ({phrases.call_number(call.group, number)})"


def _look_at(ranks: Iterable[int]) -> str:
    return f"look for an error in the log of {name_ranks(ranks)}, or take the stack with {_STACKS}"


def _places(awaited: Iterable[_Awaited]) -> list[Place]:
    return [phrases.called_at(each.call.place, each.waiting) for each in awaited if each.call.place]
