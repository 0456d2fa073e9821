"""An actor that has been given no task."""

from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Fault, Words
from rankle.analysis.graph.roots import Root
from rankle.analysis.rules.messages import Messages
from rankle.analysis.rules.sinks import subject, while_others_wait
from rankle.frameworks import ray
from rankle.knowledge.framework import any_at
from rankle.model.report import Certainty, Verdict

ACTOR_IDLE = Code(
    "actor-idle",
    Section.LATE,
    "Ranks wait for a Ray actor that has no task.",
    "Start the method on every actor before waiting for any, and get each result.",
    "The driver may be about to send the task.",
)


def name_root(root: Root) -> Fault | None:
    actor = next(iter(root.actors), None)
    if actor is None or actor.halted or root.stuck or root.is_cycle:
        return None
    if not any_at(actor.thread.python[:1], ray.WAITS_FOR_TASK):
        return None
    words = Words(
        subject(root, "is idle, with no task from Ray") + while_others_wait(root),
        "start the method on every actor before you `ray.get` any; and get this actor's "
        "last result, which may be an exception",
    )
    if root.awaited:
        return Fault(ACTOR_IDLE, Verdict.STALL, words, root.ranks)
    return Fault(ACTOR_IDLE, Verdict.STALL, words, certainty=Certainty.POSSIBLE)


MESSAGES = Messages(
    dismissed={
        "ray.folded": "Ray folded similar lines, so a rank that seems silent may not "
        "be; RAY_DEDUP_LOGS=0 keeps them",
    }
)
