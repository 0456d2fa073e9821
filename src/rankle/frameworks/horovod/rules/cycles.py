"""Findings for the two cycles that are Horovod's own."""

from collections import defaultdict
from dataclasses import replace

from rankle.analysis.findings import phrases
from rankle.analysis.findings.root import Cause, Explanation
from rankle.analysis.graph.nodes import Actor
from rankle.analysis.rules.divergence import branch_facts, fork_between, minority
from rankle.analysis.rules.mismatches import EVEN_SIDES
from rankle.frameworks import horovod
from rankle.knowledge import glibc
from rankle.knowledge.framework import any_at
from rankle.model.report import Verdict
from rankle.model.threads import WaitKind
from rankle.model.wording import listed, ranks_do

_Camps = list[tuple[tuple[str | None, str], list[Actor]]]


def explain_horovod_cycle(cause: Cause) -> Explanation | None:
    waiters = [a for a in cause.actors if (call := a.blocked_call) and horovod.is_handle_wait(call)]
    loops = [actor for actor in cause.actors if horovod.runs_loop(actor.thread)]
    if waiters and loops and loops[0].wait_kind is WaitKind.GIL:
        return _gil(cause, waiters[0], loops[0])
    camps: dict[tuple[str | None, str], list[Actor]] = defaultdict(list)
    for actor in waiters:
        assert actor.call
        camps[actor.call.group, actor.call.operation].append(actor)
    if len(waiters) < len(cause.actors) or len(camps) < 2:
        return None
    return _different_tensors(sorted(camps.items(), key=lambda camp: len(camp[1])))


def _gil(cause: Cause, waiter: Actor, loop: Actor) -> Explanation:
    frees = any("~" in frame.function or "decref" in frame.function for frame in loop.thread.native)
    frames = glibc.above_runtime(waiter.thread.native)
    spin = next((frame for frame in frames if horovod.SPINS in frame.function), None)
    spinner = phrases.thread_name(waiter) + f" ({waiter.thread.tid})" * waiter.is_main
    return Explanation(
        "gil-deadlock",
        Verdict.DEADLOCK,
        f"{phrases.name(waiter)} holds the GIL while waiting for {horovod.LOOP_THREAD}, "
        f"which needs the GIL{' to free a tensor' * frees}",
        "upgrade Horovod (0.28.1 does not do this); until then, keep a reference to each tensor "
        "until the operation after it has finished"
        if frees
        else "release the GIL while waiting: `while not hvd.poll(handle): time.sleep(0)`",
        cause.ranks,
        [f"{spinner} polls its handle at {phrases.position(spin)}"] if spin else [],
        [(waiter, waiter.frame)] if waiter.frame else [],
    )


def _ranks(actors: list[Actor]) -> list[int]:
    return [actor.rank for actor in actors if actor.rank is not None]


def _different_tensors(camps: _Camps) -> Explanation:
    (_, odd), (_, usual) = camps[0], camps[-1]
    several_sets = len({group for (group, _), _ in camps}) > 1
    parts = [
        ranks_do(_ranks(actors), f"waits for `{name}`" + f" in {group}" * several_sets)
        for (group, name), actors in (*camps[:-1][:2], camps[-1])
    ]
    facts = branch_facts(_ranks(odd), odd[0], usual[0]) or branch_facts(
        _ranks(usual), usual[0], odd[0]
    )
    if any(name.rpartition(".")[2].isdigit() and ".noname." in name for (_, name), _ in camps):
        facts.append("an unnamed tensor is named by how many operations its rank has submitted")
    explanation = Explanation(
        "collective-mismatch",
        Verdict.DEADLOCK,
        f"ranks submitted different tensors to Horovod: {listed(parts, 3)}",
        "submit the same tensors, under the same names, on every rank: move the call out of the "
        "branch that only some ranks take",
        minority([_ranks(actors) for _, actors in camps]),
        [*facts, *[EVEN_SIDES] * (len(odd) == len(usual))],
    )
    if several_sets:
        return replace(
            explanation,
            code="group-order",
            headline=f"ranks use their process sets in different orders: {listed(parts, 3)}",
            help="wait for the operations of overlapping process sets in one order on every rank",
            culprits=[rank for _, actors in camps for rank in _ranks(actors)],
            facts=facts,
        )
    if _steps_on(odd[0], usual[0]) or _steps_on(usual[0], odd[0]):
        return replace(
            explanation,
            code="uneven-steps",
            headline=f"ranks ran uneven numbers of steps: {listed(parts, 3)}",
            help="give every rank the same number of steps, or call `hvd.join()` after the last",
        )
    return explanation


def _steps_on(behind: Actor, ahead: Actor) -> bool:
    """One is still in a loop that the other has left, and no branch accounts for that."""
    fork = fork_between(behind, ahead)
    if fork is None or not fork.same_branch or fork.loop_only_mine is None:
        return False
    is_earlier = fork.loop_only_mine <= (fork.theirs.line or 0)
    return is_earlier or any_at(behind.thread.python, horovod.STEPS_OPTIMIZER)
