"""Collectives that did not match, and yet held nobody up."""

from collections.abc import Collection, Iterator

from rankle.analysis.findings import phrases
from rankle.analysis.graph.nodes import Mismatch
from rankle.analysis.job.index import Job
from rankle.analysis.rules.divergence import minority
from rankle.analysis.rules.mismatches import ADVICE, EVEN_SIDES, describe_mismatch
from rankle.knowledge import catalog
from rankle.model.report import Certainty, Finding, Place
from rankle.model.snapshot import Collective
from rankle.model.wording import ranks_do


def silent_mismatches(
    job: Job, hanging: Collection[tuple[str | None, int | None]], *, job_failed: bool
) -> Iterator[tuple[Finding, bool]]:
    """Each with whether it was some rank's last call. `hanging` are those already explained."""
    ledger = job.ledger
    for mismatch, calls in ledger.mismatches():
        went_through = job_failed or any(call.finished for call in calls.values())
        if went_through and (mismatch.group, mismatch.sequence) not in hanging:
            was_last = any(ledger.last(rank, c) == c.sequence for rank, c in calls.items())
            yield _finding(job, mismatch, calls, harmless_so_far=not job_failed), was_last


def _finding(
    job: Job, mismatch: Mismatch, calls: dict[int, Collective], *, harmless_so_far: bool
) -> Finding:
    code, headline = describe_mismatch(mismatch)
    sides = sorted(mismatch.sides, key=lambda side: (len(side.ranks), side.ranks))
    culprits = minority([side.ranks for side in sides])
    number = phrases.call_number(mismatch.group, mismatch.sequence, job.ranks[min(calls)])
    facts, places = [], []
    for side in sides[:4]:
        rank = min(side.ranks)
        main, call = job.main_of(rank), calls[rank]
        inside = main.thread.python if main and main.call and not call.finished else ()
        frame = call.place or catalog.own_frame(inside)
        phrase = f"has called `{side.operation}`" + (side.detail and f" with {side.detail}")
        where = f", at {phrases.position(frame)}" if frame else ""
        facts.append(f"{ranks_do(side.ranks, phrase)} ({number}){where}")
        if frame:
            ranks = tuple(sorted(side.ranks))
            places.append(
                Place(rank, frame.file, frame.line, frame.function, None, frame.source, ranks)
            )
    if len(sides[0].ranks) == len(sides[-1].ranks):
        facts.append(EVEN_SIDES)
    if harmless_so_far:
        facts.append("the backend does not check this, so results from that call on may be wrong")
    return Finding(
        code=code,
        headline=headline,
        certainty=Certainty.PROVEN,
        culprit_ranks=tuple(culprits),
        waiting_ranks=tuple(sorted(set(calls) - set(culprits))),
        places=tuple(places),
        evidence=tuple(facts),
        help=ADVICE[mismatch.difference],
    )
