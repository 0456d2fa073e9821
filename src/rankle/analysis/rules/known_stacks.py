"""Faults that one stack gives away, whatever else is known."""

from rankle.analysis.findings import phrases
from rankle.analysis.findings.root import Cause, Explanation
from rankle.analysis.graph.nodes import Actor
from rankle.analysis.rules.fork_handlers import explain_fork_handler, import_chain
from rankle.analysis.rules.sinks import FORK_ADVICE
from rankle.frameworks import torch
from rankle.knowledge import cpython, glibc, sanitizers
from rankle.knowledge.framework import any_at, any_named
from rankle.model.report import Certainty, Verdict
from rankle.model.threads import Motion, WaitKind

_NATIVE_WAITS = (WaitKind.NATIVE, WaitKind.MUTEX, WaitKind.JOIN, WaitKind.SPIN)


def explain_known_stack(cause: Cause) -> Explanation | None:
    if explanation := explain_fork_handler(cause):
        return explanation
    for actor in cause.actors:
        for rule in (_build_lock, _inside_sanitizer, _finalizer, _forked_child):
            if not actor.halted and (explanation := rule(cause, actor)):
                return explanation
    return None


def _build_lock(cause: Cause, actor: Actor) -> Explanation | None:
    if not any_at(actor.thread.python[:1], torch.WAITS_FOR_BUILD):
        return None
    builders = [a for a in cause.job.actors if any_at(a.thread.python, torch.BUILDS_EXTENSION)]
    if builders:
        headline = (
            f"{phrases.name(actor)} waits for {phrases.name(builders[0])} to build an extension"
        )
        advice = "let the build finish, or build the extension before the job"
        return Explanation("build-lock", Verdict.STALL, headline, advice, at_most=Certainty.LIKELY)
    return Explanation(
        "build-lock",
        Verdict.STALL,
        f"{phrases.name(actor)} waits on the lock file of a JIT extension, which is probably stale",
        "check that no build is running (`pgrep -a ninja`), then delete the `lock` file in the "
        "extension's folder under $TORCH_EXTENSIONS_DIR or ~/.cache/torch_extensions",
        cause.ranks,
        ["a build that was killed leaves its lock; while another process builds, this is normal"],
        at_most=Certainty.LIKELY,
    )


def _inside_sanitizer(cause: Cause, actor: Actor) -> Explanation | None:
    thread, wait = actor.thread, actor.thread.wait
    blocked = wait and wait.kind in _NATIVE_WAITS and thread.motion is not Motion.MOVING
    if not (wait and blocked and sanitizers.runs_own_code(thread.native)):
        return None
    if cause.is_cycle and not all(sanitizers.runs_own_code(a.thread.native) for a in cause.actors):
        return None
    name = sanitizers.name_in(thread.native)
    advice = (
        "run the job without the sanitizer to confirm; then try a newer runtime, and keep signal "
        "handlers and callbacks from entering it"
    )
    facts = import_chain(thread.python)
    if wait.owner_gone:
        advice = FORK_ADVICE
        facts.append("a fork copies the runtime's locks as they are, but not their holders")
    return Explanation(
        "sanitizer-blocked",
        Verdict.DEADLOCK if cause.stuck else Verdict.STALL,
        f"{phrases.name(actor)} is blocked inside the runtime of {name}, "
        f"called from `{glibc.caller(thread.native)}`",
        advice,
        cause.ranks,
        facts,
        at_most=Certainty.LIKELY,
    )


def _finalizer(cause: Cause, actor: Actor) -> Explanation | None:
    """Live, the lock's holder is known. In a dump, the finalizer's place is the only sign."""
    frames = actor.thread.python
    depth = next((i for i, frame in enumerate(frames) if frame.function == "__del__"), None)
    if depth is None or actor.thread.motion is not Motion.UNKNOWN or actor.thread.cpu:
        return None
    above, below = frames[: depth + 1], frames[depth + 1 :]
    same_code = {frame.file for frame in above} & {frame.file for frame in below[:3]}
    if (below and not same_code) or actor.wait_kind not in (None, WaitKind.LOCK):
        return None
    return Explanation(
        "self-deadlock",
        Verdict.DEADLOCK,
        f"{phrases.name(actor)} is blocked in a finalizer (`__del__`), probably on a lock that "
        "the code which it interrupted holds",
        "have the finalizer queue its work without taking a lock, and do that work elsewhere",
        cause.ranks,
        [f"the finalizer interrupted {phrases.position(frame)}" for frame in below[:1]],
        at_most=Certainty.LIKELY if actor.wait_kind else Certainty.POSSIBLE,
    )


def _forked_child(cause: Cause, actor: Actor) -> Explanation | None:
    """A dump of a child that has one thread and waits for a lock: nobody is there to release it."""
    thread = actor.thread
    forked = actor.process.forked or any_named(thread.native, cpython.FORK_FUNCTIONS)
    alone = len(actor.process.threads) == 1 and thread.motion is Motion.UNKNOWN
    on_lock = forked and actor.wait_kind in (WaitKind.LOCK, WaitKind.MUTEX)
    # A thread that waits for its OpenMP team, in a process that has no team, was forked.
    on_team = actor.wait_kind is WaitKind.NATIVE and any_named(thread.native[:8], glibc.OPENMP)
    if not (alone and (on_lock or (on_team and (forked or thread.tid > 0)))):
        return None
    return Explanation(
        "fork-inherited-lock",
        Verdict.DEADLOCK,
        f"{phrases.name(actor)} waits for a lock or a thread pool that a `fork` has left behind",
        FORK_ADVICE,
        cause.ranks,
        ["the dump shows no other thread that could end the wait"],
        at_most=Certainty.LIKELY if forked else Certainty.POSSIBLE,
    )
