"""Findings for cycles that mean something of their own in MPI."""

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section, Trait
from rankle.analysis.findings.fault import Fault, Words
from rankle.analysis.graph.nodes import MatchNode
from rankle.analysis.graph.roots import Root, ranks_of
from rankle.analysis.job.actors import Actor
from rankle.analysis.rules.call_cycles import (
    GROUP_ORDER,
    SEND_RECEIVE_CYCLE,
    UNMATCHED_SEND_RECEIVE,
    UNREAD_PEERS,
    with_branches,
)
from rankle.analysis.rules.divergence import branch_facts, minority
from rankle.analysis.rules.mismatches import COLLECTIVE_MISMATCH
from rankle.frameworks import mpi
from rankle.frameworks.mpi.rules.calls import LIBRARY, communicator_of, sends_of
from rankle.model.report import Certainty, Verdict
from rankle.model.threads import Call, CallKind
from rankle.model.wording import listed, name_ranks, ranks_do

TAG_MISMATCH = Code(
    "tag-mismatch",
    Section.CALLS,
    "An MPI send and its receive have different tags.",
    "Use one tag.",
    traits=Trait.DISAGREEMENT,
)
FINALIZED_EARLY = Code(
    "finalized-early",
    Section.CALLS,
    "A rank is in `MPI_Finalize` while others wait for it.",
    "Find why its script ended; `python -m mpi4py` makes an exception end the job.",
)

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


def name_root(root: Root) -> Fault | None:
    calls = {a: call for a in root.actors if (call := a.blocked_call) and call.library == LIBRARY}
    if not root.is_cycle or len(calls) < len(root.actors):
        return None
    finalised = [actor for actor, call in calls.items() if call.operation == mpi.FINALIZE]
    waiting = {actor: call for actor, call in calls.items() if actor not in finalised}
    if not waiting:
        return None
    fault = (
        _left_early(root, waiting, finalised)
        or _unread_peers(waiting, len(root.ranks))
        or _tags(waiting)
        or _exchanges(root, waiting)
        or _communicators(root)
    )
    return fault and with_branches(root, fault)


def _operations(calls: _Calls) -> str:
    return listed(sorted({f"`{call.operation}`" for call in calls.values()}))


def _left_early(root: Root, waiting: _Calls, finalised: list[Actor]) -> Fault | None:
    gone = ranks_of(finalised)
    lone = len(waiting) == len(gone) == 1
    for waiter, call in waiting.items():
        match = next((n for n in root.graph.blamed_by(waiter) if isinstance(n, MatchNode)), None)
        missed = gone if lone else gone & set(match.absent if match else [call.peer])
        if not missed:
            continue
        leaver = next(actor for actor in finalised if actor.rank in missed)
        waiters = match.present if match else [waiter.rank or 0]
        if match and len(missed) > len(waiters):
            words = Words(
                f"{ranks_do(waiters, f'calls `{call.operation}`')} where "
                f"{ranks_do(missed, f'has gone on to `{mpi.FINALIZE}`')}",
                "make every rank of the communicator issue the same collectives; "
                "if the others should not have ended, look in their output for an exception",
                _guards(waiter),
            )
            return Fault(COLLECTIVE_MISMATCH, Verdict.DEADLOCK, words, waiters)
        facts = _guards(leaver)
        if not leaver.thread.python:
            ended = ranks_do(missed, "has reached the end of the script")
            facts.append(f"{ended}, by returning, `sys.exit` or an exception: see the job's output")
        if call.kind is CallKind.RECEIVE and call.tag is not None:
            facts.append("a small message sent with another tag would leave the same picture")
        waits = f"waits in `{call.operation}`" if match else phrases.doing(waiter, root.graph)
        headline = f"{ranks_do(missed, f'has called `{mpi.FINALIZE}`')}, while "
        headline += ranks_do(waiters, waits)
        return Fault(FINALIZED_EARLY, Verdict.DEADLOCK, Words(headline, _LEAVING, facts), missed)
    return None


def _guards(actor: Actor) -> list[str]:
    frame = actor.frame
    if frame is None or not frame.guard:
        return []
    return [f"{phrases.name(actor)} is under `{frame.guard}`, at {phrases.position(frame)}"]


def _unread_peers(waiting: _Calls, size: int) -> Fault | None:
    """A call with unread peers seems to wait for every rank, and draws them all into the cycle."""
    unread = {
        actor: call
        for actor, call in waiting.items()
        if not call.group
        or (call.kind is not CallKind.COLLECTIVE and call.peer is None and not call.any_source)
    }
    if not unread:
        return None
    code = SEND_RECEIVE_CYCLE if len(unread) > 1 else UNMATCHED_SEND_RECEIVE
    advice = _PAIRING
    if all(call.kind is CallKind.COLLECTIVE for call in waiting.values()):
        code, advice = COLLECTIVE_MISMATCH, _SAME_COLLECTIVES
    culprits = ranks_of(waiting) if size <= 2 else ranks_of(unread) if len(unread) == 1 else set()
    waits = ranks_do(ranks_of(unread), f"waits in {_operations(unread)}")
    words = Words(f"{waits}, and every rank that could answer is blocked", advice, [UNREAD_PEERS])
    return Fault(code, Verdict.DEADLOCK, words, culprits, spots=[actor.spot for actor in unread])


def _tags(waiting: _Calls) -> Fault | None:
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
                code = UNMATCHED_SEND_RECEIVE
            elif None not in (tag, receive.tag) and tag != receive.tag:
                headline = f"{who} sends to {whom} with tag {tag}, where {whom} expects tag "
                code, headline = TAG_MISMATCH, headline + str(receive.tag)
            else:
                continue
            advice = "pass the same tag and communicator on both sides, in the same order"
            return Fault(code, Verdict.DEADLOCK, Words(headline, advice), ranks_of(waiting))
    return None


def _exchanges(root: Root, waiting: _Calls) -> Fault | None:
    exchanging = {a: call for a, call in waiting.items() if call.kind is not CallKind.COLLECTIVE}
    if not exchanging:
        return None
    vague = any(call.any_source for call in exchanging.values())
    ranks, first = ranks_of(exchanging), next(iter(exchanging))
    spots = [actor.spot for actor in exchanging]
    facts = []
    if all(call.kind is CallKind.SEND for call in exchanging.values()):
        facts.append("a send waits for its receive, unless the message is small enough to buffer")
    if len(ranks) > 1 and (vague or len(exchanging) == len(waiting)):
        headline = f"{name_ranks(ranks)} wait for each other in {_operations(exchanging)}"
        # Any rank could answer a receive from any source, but none of them is the one at fault.
        limit = Certainty.LIKELY if vague and len(root.ranks) > 2 else Certainty.PROVEN
        words = Words(headline, _PAIRING, facts)
        return Fault(
            SEND_RECEIVE_CYCLE, Verdict.DEADLOCK, words, ranks, spots=spots, certainty=limit
        )
    other = next((actor for actor in waiting if actor not in exchanging), None)
    facts += branch_facts(ranks, first, other) if other else []
    ended = len(root.ranks) > 1 and len(waiting) == 1
    rest = f"has called `{mpi.FINALIZE}`" if ended else "is blocked"
    headline = f"{phrases.sentence(first, root.graph)}, and every rank that could answer {rest}"
    words = Words(headline, _LEAVING if ended else _PAIRING, facts)
    culprits = ranks if vague else ranks_of(waiting)
    return Fault(UNMATCHED_SEND_RECEIVE, Verdict.DEADLOCK, words, culprits, spots=spots)


def _communicators(root: Root) -> Fault | None:
    """The same ranks, on a communicator and on its duplicate, disagree rather than form a ring."""
    everyone = {frozenset((*each.present, *each.absent)) for each in root.matches}
    if len({each.group for each in root.matches}) < 2 or len(everyone) > 1:
        return None
    parts = [
        ranks_do(each.present, f"is in `{each.operation}` on {phrases.group_name(each.group)}")
        for each in root.matches
    ]
    words = Words(f"ranks use different communicators: {listed(parts, 3)}", _SAME_COLLECTIVES)
    culprits = minority({each.present for each in root.matches})
    return Fault(GROUP_ORDER, Verdict.DEADLOCK, words, culprits)
