"""Findings for calls that were paired and cannot match."""

from rankle.analysis import phrases
from rankle.analysis.cause import Cause, Explanation
from rankle.analysis.divergence import branch_facts, fork_between, minority
from rankle.analysis.nodes import Actor, Difference, Mismatch, Side
from rankle.knowledge import torch
from rankle.model.report import Certainty, Verdict
from rankle.model.wording import name_ranks, ranks_do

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
    if one and other:
        facts = branch_facts(odd.ranks, one, other) or branch_facts(usual.ranks, other, one)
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
    return Explanation(
        code, Verdict.DEADLOCK, headline, ADVICE[mismatch.difference], culprits, facts
    )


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
        elif only_one_steps:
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
