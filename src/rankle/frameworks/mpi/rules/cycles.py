"""Findings for cycles that mean something of their own in MPI."""

from rankle.analysis.findings import phrases
from rankle.analysis.findings.root import Cause, Explanation
from rankle.analysis.graph.nodes import Actor, Meeting
from rankle.analysis.rules.divergence import branch_facts, minority
from rankle.frameworks import mpi
from rankle.frameworks.mpi.rules.waits import communicator_of, sends_of
from rankle.model.report import Certainty, Verdict
from rankle.model.threads import Call, CallKind
from rankle.model.wording import listed, name_ranks, ranks_do

_Calls = dict[Actor, Call]
_PAIRING = (
    "pair each send with a receive of the same tag and communicator, and let one side receive "
    "first; or use `Sendrecv`, or post both with `Isend` and `Irecv` before waiting"
)
_SAME_COLLECTIVES = (
    "call each collective on the same communicator, and in the same order, on every rank"
)
_LEAVING = (
    "no rank may finalise, or reach the end of its script, before its last call; "
    "run with `python -m mpi4py`, so that an exception on one rank ends the whole job"
)


def explain_mpi_cycle(cause: Cause) -> Explanation | None:
    calls = {a: call for a in cause.actors if (call := a.blocked_call) and call.library}
    if len(calls) < len(cause.actors):
        return None
    finalised = [actor for actor, call in calls.items() if call.operation == mpi.FINALIZE]
    waiting = {actor: call for actor, call in calls.items() if actor not in finalised}
    if not waiting:
        return None
    return (
        _left_early(cause, waiting, finalised)
        or _unread_peers(waiting, len(cause.ranks))
        or _tags(waiting)
        or _exchanges(cause, waiting)
        or _communicators(cause)
    )


def _ranks(actors: _Calls | list[Actor]) -> set[int]:
    return {actor.rank for actor in actors if actor.rank is not None}


def _operations(calls: _Calls) -> str:
    return listed(sorted({f"`{call.operation}`" for call in calls.values()}))


def _left_early(cause: Cause, waiting: _Calls, finalised: list[Actor]) -> Explanation | None:
    gone = _ranks(finalised)
    lone = len(waiting) == len(gone) == 1
    for waiter, call in waiting.items():
        meeting = next((n for n in cause.graph.blamed_by(waiter) if isinstance(n, Meeting)), None)
        missed = gone if lone else gone & set(meeting.absent if meeting else [call.peer])
        if not missed:
            continue
        leaver = next(actor for actor in finalised if actor.rank in missed)
        waiters = meeting.present if meeting else [waiter.rank or 0]
        if meeting and len(missed) > len(waiters):
            return Explanation(
                "collective-mismatch",
                Verdict.DEADLOCK,
                f"{ranks_do(waiters, f'calls `{call.operation}`')} where "
                f"{ranks_do(missed, f'has gone on to `{mpi.FINALIZE}`')}",
                "make every rank of the communicator issue the same collectives; "
                "if the others should not have ended, look in their output for an exception",
                waiters,
                _guards(waiter),
            )
        facts = _guards(leaver)
        if not leaver.thread.python:
            ended = ranks_do(missed, "has reached the end of the script")
            facts.append(f"{ended}, by returning, `sys.exit` or an exception: see the job's output")
        if call.kind is CallKind.RECEIVE and call.tag is not None:
            facts.append("a small message sent with another tag would leave the same picture")
        waits = f"waits in `{call.operation}`" if meeting else cause.doing(waiter)
        headline = f"{ranks_do(missed, f'has called `{mpi.FINALIZE}`')}, while "
        headline += ranks_do(waiters, waits)
        return Explanation("finalized-early", Verdict.DEADLOCK, headline, _LEAVING, missed, facts)
    return None


def _guards(actor: Actor) -> list[str]:
    frame = actor.frame
    if frame is None or not frame.guard:
        return []
    return [f"{phrases.name(actor)} is under `{frame.guard}`, at {phrases.position(frame)}"]


def _unread_peers(waiting: _Calls, size: int) -> Explanation | None:
    """A call with unread peers seems to wait for every rank, and draws them all into the cycle."""
    unread = {
        actor: call
        for actor, call in waiting.items()
        if not call.group
        or (call.kind is not CallKind.COLLECTIVE and call.peer is None and not call.any_source)
    }
    if not unread:
        return None
    code = "send-receive-cycle" if len(unread) > 1 else "unmatched-send-receive"
    advice = _PAIRING
    if all(call.kind is CallKind.COLLECTIVE for call in waiting.values()):
        code, advice = "collective-mismatch", _SAME_COLLECTIVES
    culprits = _ranks(waiting) if size <= 2 else _ranks(unread) if len(unread) == 1 else set()
    waits = ranks_do(_ranks(unread), f"waits in {_operations(unread)}")
    return Explanation(
        code,
        Verdict.DEADLOCK,
        f"{waits}, and every rank that could answer is blocked",
        advice,
        culprits,
        ["the peers of these calls could not be read, so the cycle among them is unknown"],
        [(actor, actor.frame) for actor in unread if actor.frame],
    )


def _tags(waiting: _Calls) -> Explanation | None:
    for sender, send in waiting.items():
        dest, tag = sends_of(send) or (None, None)
        for receiver, receive in waiting.items() if dest is not None else ():
            faces = receiver.rank == dest and receive.peer in (sender.rank, None)
            if not faces or receive.kind is not CallKind.RECEIVE or len(waiting) > 2:
                continue
            who, whom = phrases.name(sender), phrases.name(receiver)
            if communicator_of(send) != communicator_of(receive):
                headline = f"{who} sends to {whom} on group {send.group}, where {whom} receives "
                headline += f"on another, {receive.group}"
                code = "unmatched-send-receive"
            elif None not in (tag, receive.tag) and tag != receive.tag:
                headline = f"{who} sends to {whom} with tag {tag}, where {whom} expects tag "
                code, headline = "tag-mismatch", headline + str(receive.tag)
            else:
                continue
            advice = "pass the same tag and communicator on both sides, in the same order"
            return Explanation(code, Verdict.DEADLOCK, headline, advice, _ranks(waiting))
    return None


def _exchanges(cause: Cause, waiting: _Calls) -> Explanation | None:
    exchanging = {a: call for a, call in waiting.items() if call.kind is not CallKind.COLLECTIVE}
    if not exchanging:
        return None
    vague = any(call.any_source for call in exchanging.values())
    ranks, first = _ranks(exchanging), next(iter(exchanging))
    places = [(actor, actor.frame) for actor in exchanging if actor.frame]
    facts = []
    if all(call.kind is CallKind.SEND for call in exchanging.values()):
        facts.append("a send waits for its receive, unless the message is small enough to buffer")
    if len(ranks) > 1 and (vague or len(exchanging) == len(waiting)):
        headline = f"{name_ranks(ranks)} wait for each other in {_operations(exchanging)}"
        # Any rank could answer a receive from any source, but none of them is the one at fault.
        limit = Certainty.LIKELY if vague and len(cause.ranks) > 2 else Certainty.PROVEN
        return Explanation(
            "send-receive-cycle", Verdict.DEADLOCK, headline, _PAIRING, ranks, facts, places, limit
        )
    other = next((actor for actor in waiting if actor not in exchanging), None)
    facts += branch_facts(ranks, first, other) if other else []
    ended = len(cause.ranks) > 1 and len(waiting) == 1
    rest = f"has called `{mpi.FINALIZE}`" if ended else "is blocked"
    return Explanation(
        "unmatched-send-receive",
        Verdict.DEADLOCK,
        f"{phrases.name(first)} {cause.doing(first)}, and every rank that could answer {rest}",
        _LEAVING if ended else _PAIRING,
        ranks if vague else _ranks(waiting),
        facts,
        places,
    )


def _communicators(cause: Cause) -> Explanation | None:
    """The same ranks, on a communicator and on its duplicate, disagree rather than form a ring."""
    meetings = sorted((n for n in cause.root if isinstance(n, Meeting)), key=lambda m: m.present)
    everyone = {frozenset((*each.present, *each.absent)) for each in meetings}
    if len({each.group for each in meetings}) < 2 or len(everyone) > 1:
        return None
    parts = [
        ranks_do(each.present, f"is in `{each.operation}` on {phrases.group_name(each.group)}")
        for each in meetings
    ]
    return Explanation(
        "group-order",
        Verdict.DEADLOCK,
        f"ranks use different communicators: {listed(parts, 3)}",
        _SAME_COLLECTIVES,
        minority(list({each.present for each in meetings})),
    )
