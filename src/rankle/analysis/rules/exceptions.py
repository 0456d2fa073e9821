"""An exception on one rank explains why that rank left the path that the others are on."""

from collections import defaultdict
from dataclasses import replace

from rankle.analysis.findings import phrases
from rankle.analysis.findings.root import Cause, Explanation
from rankle.analysis.graph.nodes import Actor
from rankle.knowledge import catalog
from rankle.model.report import Certainty, Verdict
from rankle.model.wording import ranks_do

# These have a cause of their own, whatever was being handled at the time.
_UNRELATED = ("gil-deadlock", "lock-order", "self-deadlock", "fork-inherited-lock", "rank-stopped")
# Programs use these to steer, not to report trouble.
_ROUTINE = (
    "StopIteration",
    "Empty",
    "_queue.Empty",
    "Full",
    "BlockingIOError",
    "GeneratorExit",
    "CancelledError",
)


def with_exception(cause: Cause, explanation: Explanation) -> Explanation:
    if explanation.code in _UNRELATED or explanation.verdict is Verdict.INCONCLUSIVE:
        return explanation
    # Past the root, only a rank that is itself on the way to it counts, not one that waits for it.
    mismatched = not cause.actors
    suspects = [*cause.actors, *(a for a in cause.victims if mismatched or a.rank in cause.ranks)]
    raisers: dict[str, list[Actor]] = defaultdict(list)
    for actor in suspects:
        if (raised := actor.thread.raised) and raised.type not in _ROUTINE:
            raisers[raised.type].append(actor)
    everyone = len(cause.job.ranks)
    rare = [each for each in raisers.values() if everyone == 1 or len(each) < everyone]
    if not rare:
        return explanation
    actors = min(rare, key=len)
    first, raised = actors[0], actors[0].thread.raised
    assert raised
    origin = catalog.own_frame(raised.frames)
    verb = "raised" if raised.uncaught else "caught"
    fact = f"{phrases.name(first)} {verb} {phrases.exception(raised)}"
    fact += f", which came from {phrases.position(origin)}" if origin else ""
    # Code that runs inside a handler, such as a fallback or a retry, may be quite in order.
    if explanation.verdict is Verdict.STALL and first.wait_kind is None and not raised.uncaught:
        return replace(explanation, facts=[*explanation.facts, fact])
    ranks = {actor.rank for actor in actors if actor.rank is not None}
    phrase = f"has {verb} {phrases.exception(raised)}"
    subject = (
        ranks_do(ranks, phrase) if first.leads_rank and ranks else f"{phrases.name(first)} {phrase}"
    )
    now = f"waits in `{call.operation}`" if (call := first.blocked_call) else cause.doing(first)
    return Explanation(
        "uncaught-exception" if raised.uncaught else "swallowed-exception",
        Verdict.FAILURE if raised.uncaught else explanation.verdict,
        f"{subject}, and {'it' if len(ranks) < 2 else 'each'} now {now}",
        "fix what raised; and when one rank fails, let the exception end the whole job",
        ranks,
        [fact],
        [(actor, origin) for actor in actors if origin],
        Certainty.LIKELY,
    )
