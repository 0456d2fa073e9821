"""Faults that one stack gives away, whatever else is known."""

from rankle.analysis.findings import phrases
from rankle.analysis.findings.fault import Fault, Words
from rankle.analysis.graph.roots import Root
from rankle.analysis.job.actors import Actor
from rankle.analysis.rules.cycles import SELF_DEADLOCK
from rankle.analysis.rules.sinks import FORK_ADVICE, FORK_INHERITED_LOCK
from rankle.knowledge import cpython, glibc
from rankle.knowledge.framework import any_named
from rankle.model.report import Certainty, Verdict
from rankle.model.threads import Motion, WaitKind


def name_known_stack(root: Root) -> Fault | None:
    for actor in root.actors:
        for rule in (_finalizer, _forked_child):
            if not actor.halted and (fault := rule(root, actor)):
                return fault
    return None


def _finalizer(root: Root, actor: Actor) -> Fault | None:
    """Live, the lock's holder is known. In a dump, the finalizer's place is the only sign."""
    frames = actor.thread.python
    depth = next((i for i, frame in enumerate(frames) if frame.function == "__del__"), None)
    if depth is None or actor.thread.motion is not Motion.UNKNOWN or actor.thread.cpu:
        return None
    above, below = frames[: depth + 1], frames[depth + 1 :]
    same_code = {frame.file for frame in above} & {frame.file for frame in below[:3]}
    if (below and not same_code) or actor.wait_kind not in (None, WaitKind.LOCK):
        return None
    words = Words(
        f"{phrases.name(actor)} is blocked in a finalizer (`__del__`), probably on a lock that "
        "the code which it interrupted holds",
        "have the finalizer queue its work without taking a lock, and do that work elsewhere",
        [f"the finalizer interrupted {phrases.position(frame)}" for frame in below[:1]],
    )
    certainty = Certainty.LIKELY if actor.wait_kind else Certainty.POSSIBLE
    return Fault(SELF_DEADLOCK, Verdict.DEADLOCK, words, root.ranks, certainty=certainty)


def _forked_child(root: Root, actor: Actor) -> Fault | None:
    """A dump of a child that has one thread and waits for a lock: nobody is there to release it."""
    thread = actor.thread
    forked = actor.process.forked or any_named(thread.native, cpython.FORK_FUNCTIONS)
    alone = len(actor.process.threads) == 1 and thread.motion is Motion.UNKNOWN
    on_lock = forked and actor.wait_kind in (WaitKind.LOCK, WaitKind.MUTEX)
    # A thread that waits for its OpenMP team, in a process that has no team, was forked.
    on_team = actor.wait_kind is WaitKind.NATIVE and any_named(thread.native[:8], glibc.OPENMP)
    if not (alone and (on_lock or (on_team and (forked or thread.tid > 0)))):
        return None
    who = phrases.name(actor)
    headline = f"{who} waits for a lock or a thread pool that a `fork` has left behind"
    words = Words(headline, FORK_ADVICE, ["the dump shows no other thread that could end the wait"])
    certainty = Certainty.LIKELY if forked else Certainty.POSSIBLE
    return Fault(FORK_INHERITED_LOCK, Verdict.DEADLOCK, words, root.ranks, certainty=certainty)
