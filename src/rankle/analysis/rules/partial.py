"""Holds a finding to what dumps can show: one moment, of some threads, of some ranks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rankle.analysis.findings import phrases
from rankle.analysis.findings.fault import Judged
from rankle.analysis.findings.root import Cause, Explanation
from rankle.analysis.graph.nodes import Actor, Mismatch
from rankle.analysis.job.index import Job
from rankle.analysis.rules.divergence import fork_between
from rankle.frameworks import gloo, torch
from rankle.knowledge import catalog
from rankle.model.report import Certainty, Finding, Verdict, doubt_of
from rankle.model.threads import CallKind, WaitKind
from rankle.model.wording import listed

COLLECT_MORE = (
    "run `rankle attach PID` on the live job, or `rankle run -- COMMAND` next time; failing that, "
    "give `py-spy dump --native --pid PID` of every rank, each in a file named rank_N.txt"
)
_LOCKS = (WaitKind.LOCK, WaitKind.MUTEX, WaitKind.GIL)
_FROM_ONE_STACK = ("build-lock", "fork-handler", "self-deadlock", "fork-inherited-lock")


def within_what_dumps_show(cause: Cause, explanation: Explanation) -> Explanation:
    node = cause.root[0]
    if explanation.code in _FROM_ONE_STACK:
        return explanation
    if isinstance(node, Mismatch):
        doubt = _doubt_about(cause, node) if node.sequence is None else None
        return _naming_nobody(explanation, doubt) if doubt else explanation
    if not cause.actors or explanation.verdict is Verdict.INCONCLUSIVE:
        return replace(explanation, help=COLLECT_MORE)
    if cause.stuck:
        # Even a recorded call that is unfinished may have been issued without waiting for it.
        return replace(
            explanation,
            at_most=max(explanation.at_most, Certainty.LIKELY, key=doubt_of),
        )
    blocked = [
        f"{phrases.name(other)} {cause.doing(other)}{phrases.at(other)}"
        for other in cause.job.actors_of(cause.actors[0].process)
        if other.wait_kind in _LOCKS and other not in (*cause.actors, *cause.victims)
    ]
    if blocked:
        hint = "these may wait for each other; a dump does not say who holds a lock"
        explanation = replace(explanation, facts=[*explanation.facts, *blocked[:3], hint])
    # One sample of a thread says that it holds others up only if they are seen to wait for it.
    unknown = all(actor.thread.wait is None and not actor.thread.cpu for actor in cause.actors)
    outnumbered = len(cause.waiting_ranks) < len(cause.ranks) and unknown
    if cause.is_cycle or not cause.waiting_ranks or outnumbered:
        doubt = "the dumps do not show what this waits for, or whether it moves"
        return replace(_naming_nobody(explanation, doubt), verdict=Verdict.INCONCLUSIVE)
    return replace(explanation, at_most=Certainty.LIKELY)


def _naming_nobody(explanation: Explanation, doubt: str) -> Explanation:
    facts = [fact for fact in explanation.facts if "either may be" not in fact]
    return replace(
        explanation,
        culprits=(),
        facts=[*facts, doubt],
        help=COLLECT_MORE,
        at_most=Certainty.POSSIBLE,
    )


def _doubt_about(cause: Cause, mismatch: Mismatch) -> str | None:
    """A stack shows a call's name, and not its group or its number."""
    odd, *_, usual = sorted(mismatch.sides, key=lambda side: len(side.ranks))
    if len(odd.ranks) == len(usual.ranks):
        return "the sides are equal in number, and stacks do not show which is wrong"
    one, other = (cause.job.main_of(side.ranks[0]) for side in (odd, usual))
    if one is None or other is None or torch.in_data_parallel_step(other.thread):
        return None
    several_groups = sum(map(gloo.is_event_loop, other.process.threads)) > 1
    if several_groups or (odd.operation == "barrier" and _is_just_ahead(one, other)):
        return "the calls may be on different groups, and then the odd rank is only waiting"
    return None


def _is_just_ahead(one: Actor, other: Actor) -> bool:
    fork = fork_between(one, other)
    direct = fork is not None and catalog.user_frames(one.thread.python)[0] == fork.mine
    return fork is not None and direct and (fork.mine.line or 0) > (fork.theirs.line or 0)


def unranked_calls(job: Job) -> Iterator[Judged]:
    """Stacks without rank numbers can still show that processes are in different collectives."""
    camps: dict[str, list[Actor]] = defaultdict(list)
    for actor in job.leads:
        if actor.rank is None and (call := actor.blocked_call) and call.kind is CallKind.COLLECTIVE:
            camps[call.operation].append(actor)
    if len(camps) < 2:
        return
    sides = sorted(camps.items(), key=lambda camp: len(camp[1]))
    facts = [
        f"{listed([phrases.name(a) for a in actors])}: in `{name}`{phrases.at(actors[0])}"
        for name, actors in sides
    ]
    places = [phrases.place(actors[0], actors[0].frame) for _, actors in sides if actors[0].frame]
    yield Judged(
        Verdict.DEADLOCK,
        Finding(
            "collective-mismatch",
            f"processes are in different collectives: {listed([f'`{name}`' for name, _ in sides])}",
            Certainty.POSSIBLE,
            (),
            (),
            tuple(places),
            (*facts, "the dumps do not say which rank each process is"),
            "write `rank N:` above each stack, or name each file rank_N.txt, and try again",
        ),
    )
