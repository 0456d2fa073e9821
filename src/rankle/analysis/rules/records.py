"""Findings from recorder dumps, where there are no threads to follow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rankle.analysis.findings import phrases
from rankle.analysis.findings.fault import Judged, Reading, Standing
from rankle.analysis.job.index import Job
from rankle.analysis.rules.failures import symptom_of
from rankle.model.escapes import Escape
from rankle.model.report import Certainty, Finding, Place, Verdict
from rankle.model.snapshot import Collective, Gap, Process
from rankle.model.wording import name_ranks, ranks_do

# On some ranks these can finish before every other rank has issued them.
_ONE_WAY = ("broadcast", "reduce", "gather", "scatter")
_MOST_CALLS_SHOWN = 4
_STACKS = "`rankle attach PID` or `py-spy dump --native --pid PID`"


@dataclass
class _Awaited:
    """One call, and where each rank that it needs stands."""

    call: Collective
    waiting: list[int] = field(default_factory=list)
    absent: list[int] = field(default_factory=list)
    """Their dumps show that they have not issued it."""
    unknown: list[int] = field(default_factory=list)

    @property
    def name(self) -> str:
        return _call_name(self.call)


def read_dumps(job: Job) -> Reading:
    if not job.snapshot.from_files or not any(each.history for each in job.ranks.values()):
        return Reading()
    return _Dumps(job).read()


class _Dumps:
    def __init__(self, job: Job) -> None:
        self._job, self._ledger = job, job.ledger
        self._calls = {r: each.history.calls for r, each in job.ranks.items() if each.history}
        self._incomplete = {c.rank for c in job.snapshot.events if c.kind == "recorder.incomplete"}
        self._unfinished = {
            rank: [call for call in calls if not call.finished]
            for rank, calls in self._calls.items()
        }
        self._older: set[int] = set()

    def read(self) -> Reading:
        reading = Reading()
        given = self._calls.keys() | self._incomplete
        if missing := [rank for rank in self._job.world if rank not in given]:
            advice = "look for it on that rank's host, under TORCH_FR_DUMP_TEMP_FILE"
            reading.gaps.append(Gap(name_ranks(missing), "no recorder dump was given", advice))
        # After a mismatch, who has got how far says nothing more.
        if next(self._ledger.mismatches(), None):
            return reading
        awaited = list(self._awaited())
        if judged := (
            self._never_issued(awaited)
            or self._out_of_order()
            or self._unknown(awaited)
            or (None if awaited else self._one_behind() or self._nothing_pending())
        ):
            reading.judged.append(judged)
        if self._older:
            reading.notes.append(
                f"the dump of {name_ranks(self._older)} seems older than the others, which have "
                "finished calls that it lacks"
            )
        return reading

    def _members(self, rank: int, call: Collective) -> Iterable[int]:
        known = self._job.members(self._job.ranks[rank], call.group)
        return known or [other for other in self._calls if self._ledger.last(other, call)]

    def _awaited(self) -> Iterator[_Awaited]:
        """Each rank's oldest unfinished collective in each group, and its sends and receives."""
        found: dict[tuple[object, ...], _Awaited] = {}
        for rank, calls in self._unfinished.items():
            for call in {(c.group, _kind(c)): c for c in reversed(calls)}.values():
                key = call.group, _kind(call), 0 if call.point_to_point else call.sequence
                if key not in found:
                    found[key] = self._sort_members(rank, call)
                found[key].waiting.append(rank)
        return iter(sorted(found.values(), key=lambda each: each.call.issued_at or 0))

    def _sort_members(self, waiter: int, call: Collective) -> _Awaited:
        awaited = _Awaited(call)
        if call.point_to_point:
            if (peer := call.operation.rpartition(" rank ")[2]).isdecimal() and len(peer) < 9:
                is_known = int(peer) in self._calls and int(peer) not in self._incomplete
                (awaited.absent if is_known else awaited.unknown).append(int(peer))
            return awaited
        needed = self._last_shared(waiter, call)
        for rank in self._members(waiter, call):
            last = self._ledger.last(rank, call)
            if last >= call.sequence:
                continue
            history = self._job.ranks[rank].history if rank in self._calls else None
            # A ring that has wrapped may have lost every call of a group that is seldom used.
            if history is None or rank in self._incomplete or (history.wrapped and not last):
                awaited.unknown.append(rank)
            elif last < needed:
                self._older.add(rank)
            else:
                awaited.absent.append(rank)
        return awaited

    def _last_shared(self, rank: int, call: Collective) -> int:
        """The last call before this one that the rank could not have finished alone."""
        return max(
            (
                each.sequence
                for each in self._calls[rank]
                if each.finished and each.sequence < call.sequence
                if (each.group, _kind(each)) == (call.group, call.backend)
                and each.operation not in _ONE_WAY
            ),
            default=0,
        )

    def _is_unexplained(self, rank: int) -> bool:
        """Whether nothing else says what the rank was doing."""
        process = self._job.ranks[rank]
        return not (self._unfinished[rank] or process.threads or _has_own_failure(process))

    def _never_issued(self, awaited: list[_Awaited]) -> Judged | None:
        held_up = [each for each in awaited if any(map(self._is_unexplained, each.absent))]
        if not held_up:
            return None
        held_up.sort(key=lambda each: each.call.point_to_point)
        first = held_up[0]
        culprits = {r for each in held_up for r in each.absent if self._is_unexplained(r)}
        waits = ranks_do(first.waiting, "waits")
        if first.call.point_to_point:
            what = f"has no call under way, while {waits} in `{first.call.operation}`"
        else:
            what = f"has not issued {first.name}, in which {waits}"
        facts = [
            f"{ranks_do(each.waiting, f'has issued {each.name}')}{_at(each.call)}, and not finished"
            for each in held_up[:_MOST_CALLS_SHOWN]
        ]
        facts += self._last_calls(culprits)
        facts.append("a dump shows what a rank had issued when it was taken, not what it was doing")
        if first.call.backend == "gloo":
            facts.append("Gloo records no `recv` and no `new_group`: the rank may be inside one")
        # A send can finish before its receive does, so its sender may have done its part.
        is_unsure = first.call.point_to_point and first.call.operation.startswith("recv")
        finding = Finding(
            code="call-never-issued",
            headline=ranks_do(culprits.intersection(first.absent), what),
            certainty=Certainty.POSSIBLE if is_unsure else Certainty.LIKELY,
            culprit_ranks=tuple(sorted(culprits)),
            waiting_ranks=tuple(sorted(r for r, calls in self._unfinished.items() if calls)),
            places=_places((each.waiting, each.call) for each in held_up[:_MOST_CALLS_SHOWN]),
            evidence=tuple(facts),
            help=_look_at(culprits),
        )
        return Judged(Verdict.STALL, finding)

    def _last_calls(self, ranks: Iterable[int]) -> list[str]:
        alike: dict[str, list[int]] = defaultdict(list)
        for rank in ranks:
            phrase = "has issued no call at all"
            if calls := self._calls[rank]:
                phrase = f"has nothing unfinished; the last call was {_call_name(calls[-1])}"
                phrase += _at(calls[-1])
            alike[phrase].append(rank)
        return [ranks_do(r, phrase) for phrase, r in alike.items()][:_MOST_CALLS_SHOWN]

    def _out_of_order(self) -> Judged | None:
        """NCCL queues calls, so ranks that block each other may all have issued every one."""
        queues = {
            rank: {(c.group, c.sequence): c for c in calls if not c.point_to_point}
            for rank, calls in self._unfinished.items()
            if calls and calls[0].backend == "nccl" and not calls[0].point_to_point
            if rank not in self._incomplete
        }
        heads: dict[tuple[str, int], list[int]] = defaultdict(list)
        for rank, queue in queues.items():
            heads[next(iter(queue))].append(rank)
        for head, ranks in heads.items():
            call = queues[ranks[0]][head]
            members = set(self._members(ranks[0], call))
            for later in dict.fromkeys(key for rank in ranks for key in queues[rank]):
                others = [
                    rank
                    for rank in heads.get(later, ())
                    if later[0] != head[0] and rank in members
                    if head in queues[rank] or self._is_next(rank, call)
                ]
                if others:
                    ahead = [rank for rank in ranks if later in queues[rank]]
                    return _group_order(ahead, call, others, queues[others[0]][later], queues)
        return None

    def _is_next(self, rank: int, call: Collective) -> bool:
        history, last = self._job.ranks[rank].history, self._ledger.last(rank, call)
        return last == call.sequence - 1 and bool(last or not (history and history.wrapped))

    def _unknown(self, awaited: list[_Awaited]) -> Judged | None:
        """Every rank whose dump tells has issued the call, which leaves those whose does not."""
        for each in awaited:
            unseen = [rank for rank in each.unknown if not self._job.main_of(rank)]
            if each.absent or not unseen:
                continue
            missing = not any(rank in self._calls or rank in self._incomplete for rank in unseen)
            # Where few dumps were given, that one is missing means nothing.
            suspected = missing and 2 * len(unseen) < len(self._job.world) and not self._older
            facts = [f"{ranks_do(each.waiting, f'has issued {each.name}')}{_at(each.call)}"]
            if suspected:
                facts.append(
                    "a rank that has raised, died or hung on its own often writes no dump; "
                    "but the file may only have been left behind"
                )
            lack = "has no dump" if missing else "has no dump that shows whether it was issued"
            finding = Finding(
                code="dump-missing",
                headline=f"{ranks_do(each.waiting, f'waits in {each.name}')}, "
                f"and {ranks_do(unseen, lack)}",
                certainty=Certainty.POSSIBLE,
                culprit_ranks=tuple(unseen) if suspected else (),
                waiting_ranks=tuple(sorted(each.waiting)),
                places=_places([(each.waiting, each.call)]),
                evidence=tuple(facts),
                help=f"add the whole dump of {name_ranks(unseen)}, or look for an error in its log",
            )
            return self._inconclusive(finding)
        return None

    def _one_behind(self) -> Judged | None:
        """A call that ends in a time-out is recorded just as one that succeeded."""
        furthest: dict[tuple[str, str], tuple[int, Collective]] = {}
        for rank, calls in self._calls.items():
            for key, call in {
                (c.group, c.backend): c for c in calls if not c.point_to_point
            }.items():
                if key not in furthest or call.sequence > furthest[key][1].sequence:
                    furthest[key] = rank, call
        for rank, call in furthest.values():
            behind = list(filter(self._is_unexplained, self._sort_members(rank, call).absent))
            ahead = [r for r in self._calls if self._ledger.last(r, call) == call.sequence]
            if not behind or self._older:
                continue
            finding = Finding(
                code="call-never-issued",
                headline=ranks_do(behind, f"has not issued {_call_name(call)}")
                + f", the last call of {name_ranks(ahead)}",
                certainty=Certainty.POSSIBLE,
                culprit_ranks=tuple(sorted(behind)),
                waiting_ranks=tuple(sorted(ahead)),
                places=_places([(ahead, call)]),
                evidence=(
                    *self._last_calls(behind),
                    "the call has ended where it was issued: either in an error such as a "
                    "time-out, or the dumps were taken at different moments",
                ),
                help=_look_at(behind),
            )
            return Judged(Verdict.STALL, finding)
        return None

    def _nothing_pending(self) -> Judged:
        finding = Finding(
            code="no-call-pending",
            headline=f"every call in the dumps of {name_ranks(self._calls)} has ended",
            certainty=Certainty.POSSIBLE,
            culprit_ranks=(),
            waiting_ranks=(),
            places=(),
            evidence=(
                *self._last_calls(self._calls),
                "no call in them is mismatched; a job that is well leaves the same picture",
            ),
            help=f"if the job hung, it did so outside these calls: take its stacks with {_STACKS}",
        )
        return Judged(Verdict.INCONCLUSIVE, finding, Standing.LEAD)

    def _inconclusive(self, finding: Finding) -> Judged:
        """It must not hide that the job failed."""
        standing = Standing.LEAD if self._job.snapshot.has_endings else Standing.SYMPTOM
        return Judged(Verdict.INCONCLUSIVE, finding, standing)


def _group_order(
    ranks: list[int],
    call: Collective,
    others: list[int],
    other_call: Collective,
    queues: dict[int, dict[tuple[str, int], Collective]],
) -> Judged:
    one, other = _call_name(call), _call_name(other_call)
    skipped = (call.group, call.sequence) not in queues[others[0]]
    theirs = f"has issued {other} {'without' if skipped else 'before'} {one}"
    finding = Finding(
        code="group-order",
        headline=f"ranks use their groups in different orders: {ranks_do(others, theirs)}",
        certainty=Certainty.LIKELY,
        culprit_ranks=tuple(sorted({*ranks, *others})),
        waiting_ranks=tuple(sorted(queues.keys() - {*ranks, *others})),
        places=_places([(others, other_call), (ranks, call)]),
        evidence=(
            ranks_do(ranks, f"has issued {one} before {other}, and neither has finished"),
            "that each call holds up the next is inferred: they may be on separate CUDA streams",
        ),
        help="issue the collectives of overlapping groups in the same order on every rank, "
        "and check that no rank skips one",
        escapes=(Escape.UNWATCHED,),
    )
    return Judged(Verdict.DEADLOCK, finding)


def _kind(call: Collective) -> str:
    return call.operation if call.point_to_point else call.backend


def _has_own_failure(process: Process) -> bool:
    ending = process.ending
    return bool(ending and ending.is_explained) and not symptom_of(process)


def _call_name(call: Collective) -> str:
    number = None if call.point_to_point else call.sequence
    return f"`{call.operation}` ({phrases.call_number(call.group, number)})"


def _at(call: Collective) -> str:
    return f", at {phrases.position(call.place)}" if call.place else ""


def _look_at(ranks: Iterable[int]) -> str:
    return f"look for an error in the log of {name_ranks(ranks)}, or take the stack with {_STACKS}"


def _places(calls: Iterable[tuple[list[int], Collective]]) -> tuple[Place, ...]:
    return tuple(
        Place(min(ranks), at.file, at.line, at.function, ranks=tuple(sorted(ranks)))
        for ranks, call in calls
        if (at := call.place)
    )
