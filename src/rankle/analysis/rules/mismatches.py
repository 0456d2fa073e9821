"""Findings for calls that were paired and cannot match."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rankle.analysis.findings import phrases
from rankle.analysis.findings.root import Cause, Explanation
from rankle.analysis.graph.nodes import Actor, Difference, Mismatch, Side
from rankle.analysis.rules.divergence import branch_facts, fork_between, hidden_advice, minority
from rankle.frameworks import torch
from rankle.frameworks.torch import parallel as torch_parallel
from rankle.knowledge import catalog
from rankle.knowledge.framework import any_at
from rankle.model.report import Certainty, Verdict
from rankle.model.snapshot import DEFAULT_GROUP
from rankle.model.threads import Frame
from rankle.model.wording import listed, name_ranks, ranks_do

ADVICE = {
    Difference.OPERATION: (
        "make every rank of the group issue the same collectives in the same order: move the call "
        "out of the branch that only some ranks take, or agree on the condition first"
    ),
    Difference.SIZE: (
        "pass the same number of elements on every rank: pad the tensors, or exchange sizes first"
    ),
    Difference.DTYPE: "cast the tensor to one dtype on every rank before the call",
    Difference.ROOT: "pass the same `src` or `dst`, as a global rank, on every rank",
}
EVEN_SIDES = "the sides are equal in number, so either may be the wrong one"
_UNUSED_ADVICE = (
    "use every parameter in every step on every rank, or pass `find_unused_parameters=True`; "
    "and have all ranks agree on `no_sync` and on skipping a `backward`"
)
UNEVEN_ADVICE = (
    "give every rank the same number of steps (drop or pad the last batches), "
    "or run the loop inside `with model.join():`"
)


def explain_mismatch(cause: Cause, mismatch: Mismatch) -> Explanation:
    sides = sorted(mismatch.sides, key=lambda side: (len(side.ranks), side.ranks))
    actors = {side: _actor_of(cause, side) for side in sides}
    odd, usual = sides[0], sides[-1]
    one, other = actors[odd], actors[usual]
    facts = []
    suspects = [one, other] if len(odd.ranks) == len(usual.ranks) else [one]
    if one and other:
        facts = branch_facts(odd.ranks, one, other)
        if not facts and (facts := branch_facts(usual.ranks, other, one)):
            suspects = [other, one]
    branched = bool(facts)
    facts += [
        f"the `{side.operation}` of {name_ranks(side.ranks)} is DistributedDataParallel's own; "
        "to run a model on some ranks only, call `model.module`"
        for side, actor in actors.items()
        if actor and side.operation == "broadcast" and torch.in_data_parallel_step(actor.thread)
    ]
    if len(odd.ranks) == len(usual.ranks):
        facts.append(EVEN_SIDES)
    culprits = minority([side.ranks for side in sides])
    if uneven := _uneven_steps(odd, usual, actors):
        return Explanation(
            "uneven-steps",
            Verdict.DEADLOCK,
            uneven,
            UNEVEN_ADVICE,
            culprits,
            facts,
            (),
            Certainty.LIKELY,
        )
    code, headline = describe_mismatch(mismatch)
    advice = ADVICE[mismatch.difference]
    if mismatch.difference is Difference.OPERATION:
        if one and other and not branched and (skipped := _skipped_reduction(one, other)):
            facts, advice = [skipped, *facts], _UNUSED_ADVICE
        advice = hidden_advice(suspects) or advice
    elif one and other and _from_different_lines(mismatch, one, other):
        code, headline = "collective-mismatch", f"{headline}, from different lines"
        advice = hidden_advice(suspects) or ADVICE[Difference.OPERATION]
    if mismatch.group not in (None, DEFAULT_GROUP):
        member = cause.job.ranks.get(odd.ranks[0])
        headline += f", in {phrases.group_name(mismatch.group, member)}"
    first = _places_of([a for a in suspects[:1] if a and a.rank in culprits])
    return Explanation(code, Verdict.DEADLOCK, headline, advice, culprits, facts, first)


def _skipped_reduction(one: Actor, other: Actor) -> str | None:
    """In one round of one loop, a rank has got past the `backward` that another still waits in."""
    for ahead, behind in ((one, other), (other, one)):
        fork = fork_between(ahead, behind)
        stepping = [torch.in_data_parallel_step(actor.thread) for actor in (ahead, behind)]
        if (
            fork
            and fork.mine.loops
            and fork.mine.loops == fork.theirs.loops
            and stepping == [False, True]
        ):
            return (
                f"{phrases.name(ahead)} has got past {phrases.position(fork.theirs)} "
                "without DistributedDataParallel reducing all its gradients (inferred)"
            )
    return None


def explain_crossed_calls(cause: Cause, explanation: Explanation) -> Explanation:
    """Adds, to a cycle of calls between ranks, what the ranks' places in their code say."""
    if not all(actor.leads_rank and actor.blocked_call for actor in cause.actors):
        return explanation
    if pipeline := _uneven_pipeline(cause):
        return pipeline
    everyone = [actor for actor in (*cause.actors, *cause.victims) if actor.leads_rank]
    camps: dict[Frame | None, list[Actor]] = defaultdict(list)
    for actor in everyone:
        camps[actor.frame].append(actor)
    ordered = sorted(camps.values(), key=len)
    usual = ordered[-1]
    for camp in ordered[:-1]:
        ranks = [actor.rank or 0 for actor in camp]
        if camp[0] in cause.actors and (facts := branch_facts(ranks, camp[0], usual[0])):
            return replace(
                explanation,
                help=hidden_advice(camp[:1]) or explanation.help,
                facts=list(dict.fromkeys([*facts, *explanation.facts])),
                first_places=explanation.first_places or _places_of(camp[:1]),
            )
    return replace(explanation, help=hidden_advice(_in_schedules(cause)) or explanation.help)


def _in_schedules(cause: Cause) -> list[Actor]:
    return [a for a in cause.actors if any_at(a.thread.python, torch_parallel.SCHEDULES)]


def _uneven_pipeline(cause: Cause) -> Explanation | None:
    """A schedule pairs its own sends and receives, if every stage is told to do as much."""
    counts: dict[int, list[int]] = defaultdict(list)
    for actor in cause.actors:
        if actor.process.details.get("torch", {}).get("microbatches") and actor.rank is not None:
            counts[actor.process.details.get("torch", {}).get("microbatches")].append(actor.rank)
    stepping = _in_schedules(cause)
    advice = hidden_advice(stepping) or UNEVEN_ADVICE
    if len(counts) > 1:
        # The cycle may hold only two neighbours; the stages that wait for it show the usual count.
        for actor in cause.victims:
            if (
                actor.leads_rank
                and actor.process.details.get("torch", {}).get("microbatches")
                and actor.rank is not None
            ):
                counts[actor.process.details.get("torch", {}).get("microbatches")].append(
                    actor.rank
                )
        camps = sorted(counts.items(), key=lambda camp: len(camp[1]))
        sides = listed([ranks_do(ranks, f"has {count}") for count, ranks in camps], 3)
        return Explanation(
            "microbatch-mismatch",
            Verdict.DEADLOCK,
            f"the stages of a pipeline disagree on the number of micro-batches: {sides}",
            advice,
            minority(list(counts.values())),
            [EVEN_SIDES] * (len(camps[-2][1]) == len(camps[-1][1])),
        )
    others = [actor for actor in cause.actors if actor not in stepping]
    forks = [fork_between(stepping[0], actor) for actor in others] if stepping else []
    if not forks or not all(fork and fork.loop_left_by_them for fork in forks):
        return None
    behind, ahead = ([actor.rank or 0 for actor in side] for side in (stepping, others))
    line = forks[0] and forks[0].loop_left_by_them
    return Explanation(
        "uneven-steps",
        Verdict.DEADLOCK,
        f"the stages of a pipeline ran uneven numbers of steps: "
        f"{ranks_do(ahead, f'has left the loop at line {line}')}, "
        f"and {ranks_do(behind, 'is still in it')}",
        advice,
        minority([behind, ahead]),
        [EVEN_SIDES] * (len(behind) == len(ahead)),
        at_most=Certainty.LIKELY,
    )


def _from_different_lines(mismatch: Mismatch, one: Actor, other: Actor) -> bool:
    """Calls that only share their name, as when an extra `all_reduce` meets the gradients'."""
    for actor in (one, other):
        calls = actor.process.history.calls if actor.process.history else ()
        # A rank that has issued more since may be anywhere by now.
        last = next((call for call in reversed(calls) if call.group == mismatch.group), None)
        if last is None or last.sequence != mismatch.sequence or not actor.frame:
            return False
    stepping = {torch.in_data_parallel_step(actor.thread) for actor in (one, other)}
    hidden = {catalog.hidden_call(actor.thread.python) for actor in (one, other)}
    return one.frame != other.frame and (len(stepping) > 1 or len(hidden) > 1)


def _places_of(actors: Sequence[Actor | None]) -> list[tuple[Actor, Frame]]:
    return [(actor, actor.frame) for actor in actors if actor and actor.frame]


def describe_mismatch(mismatch: Mismatch) -> tuple[str, str]:
    """Its code and its headline."""
    sides = sorted(mismatch.sides, key=lambda side: (len(side.ranks), side.ranks))
    shown = [*sides[:2], sides[-1]] if len(sides) > 2 else sides
    if mismatch.difference is Difference.OPERATION:
        first, *rest = (ranks_do(side.ranks, f"calls `{side.operation}`") for side in shown)
        return "collective-mismatch", f"{first} where {' and '.join(rest)}"
    first, *rest = (ranks_do(side.ranks, f"passes {side.detail}") for side in shown)
    headline = f"{first} to `{sides[0].operation}` where {' and '.join(rest)}"
    return f"{mismatch.difference.value}-mismatch", headline


def _actor_of(cause: Cause, side: Side) -> Actor | None:
    ranks = set(side.ranks)
    return next((a for a in cause.victims if a.rank in ranks and a.thread.python), None)


def _uneven_steps(odd: Side, usual: Side, actors: dict[Side, Actor | None]) -> str | None:
    """One side is still in a loop that the other has left, and no branch accounts for that."""
    readings = []
    for behind, ahead in ((odd, usual), (usual, odd)):
        one, other = actors[behind], actors[ahead]
        if one is None or other is None:
            return None
        stepping = torch.in_data_parallel_step(one.thread)
        only_one_steps = stepping and not torch.in_data_parallel_step(other.thread)
        fork = fork_between(one, other)
        if fork and fork.mine.source:
            line = fork.loop_only_mine
            # The loop that the other is in, if any, comes later: validation after training.
            in_earlier_loop = line is not None and line <= (fork.theirs.line or 0)
            if not fork.same_branch or line is None or not (in_earlier_loop or only_one_steps):
                continue
            loop = f"the loop at line {line}"
        elif only_one_steps and not branch_facts(ahead.ranks, other, one):
            loop = "the training loop"
        else:
            continue
        step = "DistributedDataParallel's " if stepping else ""
        there = f" at {phrases.position(other.frame)}" if other.frame else ""
        readings.append(
            f"ranks ran uneven numbers of steps: {ranks_do(behind.ranks, f'is still in {loop}')} "
            f"({step}`{behind.operation}`), and "
            f"{ranks_do(ahead.ranks, f'has gone on to `{ahead.operation}`')}{there}"
        )
    return next(iter(readings), None)
