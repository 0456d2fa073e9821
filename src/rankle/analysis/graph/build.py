"""Builds the wait-for graph, follows it from each rank's main thread, and judges where it ends."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from rankle.analysis.findings import phrases
from rankle.analysis.findings.fault import Judged
from rankle.analysis.findings.root import Cause, Explanation
from rankle.analysis.graph import progress
from rankle.analysis.graph.calls import CallNeeds
from rankle.analysis.graph.local import LocalNeeds
from rankle.analysis.graph.nodes import Absentee, Actor, Fate, Meeting, Mismatch, Node
from rankle.analysis.graph.permanence import Permanence
from rankle.analysis.graph.solver import Need, WaitGraph
from rankle.analysis.job.index import Job
from rankle.analysis.rules.cycles import explain_cycle
from rankle.analysis.rules.exceptions import with_exception
from rankle.analysis.rules.failures import job_failure
from rankle.analysis.rules.known_stacks import explain_known_stack
from rankle.analysis.rules.mismatches import explain_crossed_calls, explain_mismatch
from rankle.analysis.rules.network import with_network
from rankle.analysis.rules.partial import unranked_calls, within_what_dumps_show
from rankle.analysis.rules.silent_mismatches import silent_mismatches
from rankle.analysis.rules.sinks import explain_absence, explain_sink, explain_unfinished
from rankle.frameworks.horovod.rules.cycles import explain_horovod_cycle
from rankle.frameworks.horovod.rules.waits import HorovodNeeds
from rankle.model.escapes import CLOSED
from rankle.model.report import Certainty, Verdict, doubt_of
from rankle.model.threads import CallKind, Motion, WaitKind

_GRAVITY = (Verdict.FAILURE, Verdict.DEADLOCK, Verdict.STALL, Verdict.INCONCLUSIVE)
_LOCKS = (WaitKind.LOCK, WaitKind.MUTEX, WaitKind.GIL, WaitKind.FILE_LOCK)


def judge_waits(job: Job, graph: WaitGraph[Node]) -> tuple[list[Judged], list[str], list[str]]:
    """The findings, the signs of health, and remarks that are neither."""
    permanence = Permanence(job, graph)
    causes = list(_causes(job, graph, permanence, leads_of(job)))
    excuses = [progress.sign_of_health(cause) for cause in causes]
    signs = list(filter(None, excuses))
    open_causes = [cause for cause, excuse in zip(causes, excuses, strict=True) if not excuse]
    if signs or any(cause.awaited or cause.stuck for cause in open_causes):
        # Beside real progress or a real fault, a rank that holds nobody up is of no interest.
        open_causes = [cause for cause in open_causes if not _holds_nobody_up(cause)]
    judged = list(map(_judge, open_causes))
    aside = list(map(_judge, _background_deadlocks(job, graph, permanence, causes)))
    remarks = []
    if signs and not judged:
        remarks = [f"in the background, {each.finding.headline}" for each in aside]
    else:
        judged += aside
    judged = with_network(job, [*unranked_calls(job), *sorted(judged, key=_weight)])
    roots = (cause.root[0] for cause in causes)
    hanging = {(root.group, root.sequence) for root in roots if isinstance(root, Mismatch)}
    silent = [
        Judged(Verdict.FAILURE, finding)
        for finding, _ in silent_mismatches(job, hanging, job_failed=False)
    ]
    is_stuck = any(each.is_stuck for each in judged)
    judged = [*judged, *silent] if is_stuck else [*silent, *judged]
    if not judged and job.snapshot.job_status and not job.snapshot.interrupted:
        judged = [Judged(Verdict.FAILURE, job_failure(job.snapshot.job_status))]
    return judged, signs, remarks


def build_graph(job: Job) -> WaitGraph[Node]:
    needs: dict[Node, Need[Node]] = {}
    local = LocalNeeds(job)
    for actor in job.actors:
        has_call_need = actor.leads_rank and job.ranks.get(actor.rank or 0) is actor.process
        if has_call_need and actor.blocked_call:
            continue
        if not actor.halted and (need := local.of(actor)):
            needs[actor] = need
    CallNeeds(job, needs).add()
    HorovodNeeds(job, needs).add()
    for need in list(needs.values()):
        gone = (n for n in need.on if isinstance(n, Absentee) and n.fate is not Fate.UNSEEN)
        needs.update(dict.fromkeys(gone, Need(escapes=CLOSED)))
    return WaitGraph(needs)


def leads_of(job: Job) -> list[Actor]:
    """Main threads, and threads that communicate on behalf of one that merely waits or polls."""
    stand_ins = [
        actor
        for actor in job.actors
        if actor.thread.python and not actor.is_main and actor.blocked_call
        if job.actors_of(actor.process)[0].thread.motion is not Motion.MOVING
    ]
    return [*job.leads, *stand_ins]


def stuck_on_locks(job: Job, graph: WaitGraph[Node]) -> list[Actor]:
    return [actor for actor in job.actors if actor in graph.stuck and actor.wait_kind in _LOCKS]


def _causes(
    job: Job, graph: WaitGraph[Node], permanence: Permanence, starts: list[Actor]
) -> Iterator[Cause]:
    """Ranks that are roots for the same reason, at the same place, make one cause."""
    drainage = graph.drains(starts)
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    cycles: dict[Hashable, list[list[Node]]] = defaultdict(list)
    for root in drainage.roots():
        node = root[0]
        if len(root) > 1 or node in drainage.edges[node]:
            cycles[_shape(root), node in graph.stuck].append(root)
        elif isinstance(node, Actor):
            awaited = bool(drainage.waiters.get(node))
            state = node.wait_kind, node.process.state, node in graph.stuck, awaited
            sign = bool(progress.takes_part(job, node.rank))
            what = node.thread.wait.what if node.thread.wait and node.leads_rank else ""
            alike[node.leads_rank, node.frame, state, sign, what, node.thread.raised].append(node)
        elif isinstance(node, Absentee):
            alike[node.fate, node.process and node.process.exit_status].append(node)
        else:
            yield Cause(job, graph, permanence, drainage, root)
    for first, *others in cycles.values():
        yield Cause(
            job,
            graph,
            permanence,
            drainage,
            first,
            True,
            [node for root in others for node in root],
        )
    for nodes in alike.values():
        yield Cause(job, graph, permanence, drainage, nodes)


def _shape(cycle: list[Node]) -> Hashable:
    """Equal for cycles whose threads wait in the same way at the same lines."""
    actors = [node for node in cycle if isinstance(node, Actor)]
    waits = ((a.frame or phrases.native_frame(a), a.wait_kind, a.thread.raised) for a in actors)
    return len(cycle), frozenset(waits)


def _background_deadlocks(
    job: Job, graph: WaitGraph[Node], permanence: Permanence, known: list[Cause]
) -> list[Cause]:
    """Threads can deadlock while the main thread polls or sleeps, and so does not lead to them."""
    explained = {node for cause in known for node in (*cause.root, *cause.twins)}
    return [
        cause
        for cause in _causes(job, graph, permanence, stuck_on_locks(job, graph))
        if explained.isdisjoint(cause.root)
        and any(a.wait_kind in _LOCKS for a in cause.actors)
        and (
            cause.is_cycle or any(a.thread.wait and a.thread.wait.owner_gone for a in cause.actors)
        )
    ]


def _holds_nobody_up(cause: Cause) -> bool:
    halted = any(actor.halted for actor in cause.actors)
    return bool(cause.actors) and not (cause.stuck or halted or cause.awaited)


def _judge(cause: Cause) -> Judged:
    explanation = explain_known_stack(cause) or with_exception(cause, _explain(cause))
    if cause.job.snapshot.from_files:
        explanation = within_what_dumps_show(cause, explanation)
    return Judged(explanation.verdict, cause.finding(explanation), is_stuck=cause.stuck)


def _explain(cause: Cause) -> Explanation:
    node = cause.root[0]
    if cause.is_cycle and cause.actors:
        explanation = explain_horovod_cycle(cause)
        explanation = explanation or explain_crossed_calls(cause, explain_cycle(cause))
        if cause.stuck:
            return explanation
        way_out = "a time-out, another thread or something outside the job may yet end these waits"
        facts = [*explanation.facts, *[way_out] * cause.job.snapshot.from_files]
        headline = f"for now, {explanation.headline}"
        return replace(
            explanation,
            verdict=Verdict.STALL,
            headline=headline,
            facts=facts,
            at_most=Certainty.POSSIBLE,
        )
    if isinstance(node, Mismatch):
        return explain_mismatch(cause, node)
    if isinstance(node, Absentee):
        return explain_absence(cause)
    if isinstance(node, Meeting):
        return explain_unfinished(node.operation)
    # Work of its own, such as a kernel on a GPU, holds the others up like any other delay.
    call, is_live = cause.actors[0].blocked_call, not cause.job.snapshot.from_files
    if call and not (is_live and call.kind is CallKind.PENDING and cause.waiting_ranks):
        return explain_unfinished(call.operation)
    return explain_sink(cause)


def _weight(judged: Judged) -> tuple[int, int, int, tuple[int, ...]]:
    finding = judged.finding
    certainty = doubt_of(finding.certainty)
    gravity = _GRAVITY.index(judged.verdict)
    return gravity, -len(finding.waiting_ranks), certainty, finding.culprit_ranks
