"""A thread that waits inside a sanitizer's runtime."""

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section, Trait
from rankle.analysis.findings.fault import Fault, Words
from rankle.analysis.graph.roots import Root
from rankle.analysis.job.actors import Actor
from rankle.analysis.rules.fork_handlers import import_chain
from rankle.analysis.rules.sinks import FORK_ADVICE
from rankle.knowledge import glibc, sanitizers
from rankle.model.report import Certainty, Verdict
from rankle.model.threads import Motion, WaitKind

SANITIZER_BLOCKED = Code(
    "sanitizer-blocked",
    Section.THREADS,
    "A thread waits for a lock inside a sanitizer's runtime.",
    "Confirm without the sanitizer, then try a newer runtime.",
    "The runtime may be writing a long report.",
    traits=Trait.OWN_CAUSE,
)

_NATIVE_WAITS = (WaitKind.NATIVE, WaitKind.MUTEX, WaitKind.JOIN, WaitKind.SPIN)


def name_root(root: Root) -> Fault | None:
    faults = (_inside_sanitizer(root, actor) for actor in root.actors if not actor.halted)
    return next(filter(None, faults), None)


def _inside_sanitizer(root: Root, actor: Actor) -> Fault | None:
    thread, wait = actor.thread, actor.thread.wait
    blocked = wait and wait.kind in _NATIVE_WAITS and thread.motion is not Motion.MOVING
    if not (wait and blocked and sanitizers.runs_own_code(thread.native)):
        return None
    if root.is_cycle and not all(sanitizers.runs_own_code(a.thread.native) for a in root.actors):
        return None
    advice = (
        "run the job without the sanitizer to confirm; then try a newer runtime, and keep signal "
        "handlers and callbacks from entering it"
    )
    facts = import_chain(thread.python)
    if wait.owner_gone:
        advice = FORK_ADVICE
        facts.append("a fork copies the runtime's locks as they are, but not their holders")
    name, caller = sanitizers.name_in(thread.native), glibc.caller(thread.native)
    inside = f"inside the runtime of {name}, called from `{caller}`"
    words = Words(f"{phrases.name(actor)} is blocked {inside}", advice, facts)
    verdict = Verdict.DEADLOCK if root.stuck else Verdict.STALL
    return Fault(SANITIZER_BLOCKED, verdict, words, root.ranks, certainty=Certainty.LIKELY)
