"""Holds a finding to what dumps can show: one moment, of some threads, of some ranks."""

from collections.abc import Iterator
from dataclasses import replace

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Trait
from rankle.analysis.findings.fault import Basis, Fault, Words
from rankle.analysis.graph.nodes import MismatchNode
from rankle.analysis.graph.roots import Root
from rankle.analysis.job.actors import Actor
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Mismatch, compare
from rankle.analysis.operations.table import Operation
from rankle.analysis.rules.divergence import fork_between
from rankle.analysis.rules.mismatches import COLLECTIVE_MISMATCH
from rankle.knowledge import catalog
from rankle.model.report import Certainty, Verdict, doubt_of
from rankle.model.threads import CallKind, WaitKind
from rankle.model.wording import listed

COLLECT_MORE = (
    "run `rankle attach PID` on the live job, or `rankle run -- COMMAND` next time; failing that, "
    "give `py-spy dump --native --pid PID` of every rank, each in a file named rank_N.txt"
)
_LOCKS = (WaitKind.LOCK, WaitKind.MUTEX, WaitKind.GIL)


def within_one_moment(root: Root, fault: Fault) -> Fault:
    node = root.nodes[0]
    if fault.code.has(Trait.ONE_STACK) or fault.basis is Basis.OPERATIONS:
        return fault
    if isinstance(node, MismatchNode):
        doubt = _doubt_about(root, node.mismatch) if node.match.sequence is None else None
        return _naming_nobody(fault, doubt) if doubt else fault
    if not root.actors or fault.verdict is Verdict.INCONCLUSIVE:
        return fault.worded(help=COLLECT_MORE)
    if root.stuck:
        # Even a recorded call that is unfinished may have been issued without waiting for it.
        return replace(fault, certainty=max(fault.certainty, Certainty.LIKELY, key=doubt_of))
    blocked = [
        phrases.sentence(other, root.graph) + phrases.at(other)
        for other in root.job.actors_of(root.actors[0].process)
        if other.wait_kind in _LOCKS and other not in (*root.actors, *root.victims)
    ]
    if blocked:
        hint = "these may wait for each other; a dump does not say who holds a lock"
        fault = fault.worded(after=[*blocked[:3], hint])
    # One sample of a thread says that it holds others up only if they are seen to wait for it.
    unknown = all(actor.thread.wait is None and not actor.thread.cpu for actor in root.actors)
    outnumbered = len(root.waiting_ranks) < len(root.ranks) and unknown
    if root.is_cycle or not root.waiting_ranks or outnumbered:
        doubt = "the dumps do not show what this waits for, or whether it moves"
        return replace(_naming_nobody(fault, doubt), verdict=Verdict.INCONCLUSIVE)
    return replace(fault, certainty=Certainty.LIKELY)


def _naming_nobody(fault: Fault, doubt: str) -> Fault:
    fault = fault.worded(help=COLLECT_MORE, after=[doubt])
    return replace(fault, culprits=(), is_tie=False, certainty=Certainty.POSSIBLE)


def _doubt_about(root: Root, mismatch: Mismatch) -> str | None:
    """A stack shows a call's name, and not its group or its number."""
    odd, *_, usual = mismatch.by_size
    if mismatch.is_tie:
        return "the sides are equal in number, and stacks do not show which is wrong"
    one, other = (root.job.main_of(side.ranks[0]) for side in (odd, usual))
    if one is None or other is None or catalog.stepper_of(other.thread):
        return None
    threads = other.process.threads
    several_groups = any(sum(map(b.serves_group, threads)) > 1 for b in catalog.known().backends)
    if several_groups or (odd.operation.name == "barrier" and _is_just_ahead(one, other)):
        return "the calls may be on different groups, and then the odd rank is only waiting"
    return None


def _is_just_ahead(one: Actor, other: Actor) -> bool:
    fork = fork_between(one, other)
    direct = fork is not None and catalog.user_frames(one.thread.python)[0] == fork.mine
    return fork is not None and direct and (fork.mine.line or 0) > (fork.theirs.line or 0)


def unranked_calls(job: Job) -> Iterator[Fault]:
    """Stacks without rank numbers can still show that processes are in different collectives."""
    calls = ((actor, actor.blocked_call) for actor in job.leads if actor.rank is None)
    inside = [(actor, call) for actor, call in calls if call and call.kind is CallKind.COLLECTIVE]
    if not (mismatch := compare({n: Operation(c.operation) for n, (_, c) in enumerate(inside)})):
        return
    sides = {s.operation.name: [inside[n][0] for n in s.ranks] for s in mismatch.by_size}
    facts = [
        f"{listed([phrases.name(a) for a in actors])}: in `{name}`{phrases.at(actors[0])}"
        for name, actors in sides.items()
    ]
    headline = f"processes are in different collectives: {listed([f'`{name}`' for name in sides])}"
    advice = "write `rank N:` above each stack, or name each file rank_N.txt, and try again"
    yield Fault(
        COLLECTIVE_MISMATCH,
        Verdict.DEADLOCK,
        Words(headline, advice, [*facts, "the dumps do not say which rank each process is"]),
        certainty=Certainty.POSSIBLE,
        basis=Basis.WAITS,
        places=[phrases.place(first, first.frame) for first, *_ in sides.values() if first.frame],
    )
