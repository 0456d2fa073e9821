"""Builds the wait-for graph, follows it from each rank's main thread, and judges where it ends."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

import msgspec

from rankle.analysis import phrases, progress
from rankle.analysis.call_needs import CallNeeds, blocked_call
from rankle.analysis.cause import Cause, Explanation
from rankle.analysis.cycles import explain_cycle
from rankle.analysis.dumps import read_dumps
from rankle.analysis.exceptions import with_exception
from rankle.analysis.failures import VICTIMS_ONLY, failure_findings, job_failure
from rankle.analysis.graph import Drainage, Need, WaitGraph
from rankle.analysis.inference import with_inferred_waits
from rankle.analysis.job import Job
from rankle.analysis.known_stacks import explain_known_stack
from rankle.analysis.local_needs import local_need
from rankle.analysis.logs import read_logs
from rankle.analysis.mismatches import explain_mismatch
from rankle.analysis.nodes import Absentee, Actor, Fate, Meeting, Mismatch, Node
from rankle.analysis.partial import COLLECT_MORE, unranked_calls, within_what_dumps_show
from rankle.analysis.races import read_races
from rankle.analysis.reading import Judged, Standing
from rankle.analysis.settings import disagreements
from rankle.analysis.silent_mismatches import silent_mismatches
from rankle.analysis.sinks import explain_absence, explain_sink, explain_unfinished
from rankle.analysis.stacks import merged_stacks
from rankle.model.report import SCHEMA_VERSION, Certainty, Finding, Report, Verdict
from rankle.model.snapshot import Gap, Role, Snapshot, State
from rankle.model.threads import Motion, WaitKind
from rankle.model.wording import name_ranks

_GRAVITY = (Verdict.FAILURE, Verdict.DEADLOCK, Verdict.STALL, Verdict.INCONCLUSIVE)
_LOCKS = (WaitKind.LOCK, WaitKind.MUTEX, WaitKind.GIL, WaitKind.FILE_LOCK)


def diagnose(snapshot: Snapshot) -> Report:
    """Says what a snapshot means. The same snapshot always gives the same report."""
    job = Job(with_inferred_waits(snapshot))
    graph = _build_graph(job)
    notes = list(disagreements(job))
    if failures := failure_findings(job):
        judged, signs = _after_failure(job, failures), list[str]()
    else:
        judged, signs, remarks = _judge_waits(job, graph)
        notes += remarks
    readings = (
        [read(job) for read in (read_races, read_logs, read_dumps)]
        if snapshot.from_files or snapshot.clues
        else []
    )
    judged = _in_order(judged, [each for reading in readings for each in reading.judged])
    notes += [note for reading in readings for note in reading.notes]
    gaps = [*snapshot.gaps, *(gap for reading in readings for gap in reading.gaps)]
    if judged:
        verdict, summary = judged[0].verdict, judged[0].finding.headline
    elif signs:
        verdict, summary = Verdict.HEALTHY, signs[0]
    elif snapshot.job_status == 0:
        verdict, summary = Verdict.HEALTHY, "the job finished with status 0"
    elif snapshot.interrupted:
        verdict, summary = Verdict.INCONCLUSIVE, "the job was told to stop; no fault had been seen"
    else:
        verdict, summary = (
            Verdict.INCONCLUSIVE,
            "nothing that was read shows a fault"
            if snapshot.from_files
            else "no rank of the job could be looked at",
        )
    findings = tuple(
        each.finding
        for each in judged
        # Once there is a cause, a rank that merely runs or sleeps is not worth a finding.
        if each is judged[0]
        or each.finding.certainty is not Certainty.POSSIBLE
        or each.verdict is verdict
    )
    return Report(
        schema=SCHEMA_VERSION,
        verdict=verdict,
        summary=summary,
        findings=findings,
        gaps=(*gaps, *_missing_ranks(job, findings)),
        notes=tuple(notes),
        stacks=merged_stacks(job, graph),
    )


def _in_order(seen: list[Judged], read: list[Judged]) -> list[Judged]:
    """Places what messages say among what crashes, exceptions and stacks show."""

    def shows_a_cause(each: Judged) -> bool:
        return each.verdict is not Verdict.INCONCLUSIVE and each.finding.code not in VICTIMS_ONLY

    by_standing = [[each for each in read if each.standing is standing] for standing in Standing]
    causes, symptoms, leads = by_standing
    strong = [each for each in seen if shows_a_cause(each)]
    weak = [each for each in seen if not shows_a_cause(each)]
    if not read:
        return seen
    return [*causes, *strong, *symptoms, *(() if causes or symptoms else weak), *leads]


def _after_failure(job: Job, failures: list[Finding]) -> list[Judged]:
    """Once a rank has failed, the waits of the others say nothing new."""
    mismatches = list(silent_mismatches(job, (), job_failed=True))
    first = f"that made a rank fail: {failures[0].headline}"
    causes = [
        msgspec.structs.replace(finding, evidence=(*finding.evidence, first))
        for finding, was_last in mismatches
        if was_last and failures[0].code != "uncaught-exception"
    ]
    others = [finding for finding, _ in mismatches if not causes]
    return [Judged(Verdict.FAILURE, finding) for finding in (*causes, *failures, *others)]


def _judge_waits(job: Job, graph: WaitGraph[Node]) -> tuple[list[Judged], list[str], list[str]]:
    """The findings, the signs of health, and remarks that are neither."""
    causes = list(_causes(job, graph, graph.drains(_leads(job))))
    excuses = [progress.sign_of_health(cause) for cause in causes]
    signs = list(filter(None, excuses))
    open_causes = [cause for cause, excuse in zip(causes, excuses, strict=True) if not excuse]
    if signs or any(cause.awaited or cause.stuck for cause in open_causes):
        # Beside real progress or a real fault, a rank that holds nobody up is of no interest.
        open_causes = [cause for cause in open_causes if not _holds_nobody_up(cause)]
    judged = list(map(_judge, open_causes))
    aside = list(map(_judge, _background_deadlocks(job, graph, causes)))
    remarks = []
    if signs and not judged:
        remarks = [f"in the background, {each.finding.headline}" for each in aside]
    else:
        judged += aside
    judged = [*unranked_calls(job), *sorted(judged, key=_weight)]
    roots = (cause.root[0] for cause in causes)
    hanging = {(root.group, root.sequence) for root in roots if isinstance(root, Mismatch)}
    silent = [
        Judged(Verdict.FAILURE, finding)
        for finding, _ in silent_mismatches(job, hanging, job_failed=False)
    ]
    is_stuck = any(each.finding.permanent for each in judged)
    judged = [*judged, *silent] if is_stuck else [*silent, *judged]
    if not judged and job.snapshot.job_status and not job.snapshot.interrupted:
        judged = [Judged(Verdict.FAILURE, job_failure(job.snapshot.job_status))]
    return judged, signs, remarks


def _build_graph(job: Job) -> WaitGraph[Node]:
    needs: dict[Node, Need[Node]] = {}
    for actor in job.actors:
        if not actor.halted and (need := local_need(job, actor)):
            needs[actor] = need
    CallNeeds(job, needs).add()
    for need in list(needs.values()):
        gone = (n for n in need.on if isinstance(n, Absentee) and n.fate is not Fate.UNSEEN)
        needs.update(dict.fromkeys(gone, Need()))
    return WaitGraph(needs)


def _leads(job: Job) -> list[Actor]:
    """Main threads, and threads that communicate on behalf of one that merely waits or polls."""
    stand_ins = [
        actor
        for actor in job.actors
        if actor.thread.python and not actor.is_main and blocked_call(actor)
        if job.actors_of(actor.process)[0].thread.motion is not Motion.MOVING
    ]
    return [*job.leads, *stand_ins]


def _causes(job: Job, graph: WaitGraph[Node], drainage: Drainage[Node]) -> Iterator[Cause]:
    """Ranks that are roots for the same reason, at the same place, make one cause."""
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for root in drainage.roots():
        node = root[0]
        if len(root) > 1 or node in drainage.edges[node]:
            yield Cause(job, graph, drainage, root, is_cycle=True)
        elif isinstance(node, Actor):
            awaited = bool(drainage.waiters.get(node))
            state = node.wait_kind, node.process.state, node in graph.stuck, awaited
            sign = bool(progress.takes_part(job, node.rank))
            what = node.thread.wait.what if node.thread.wait and node.leads_rank else ""
            alike[node.leads_rank, node.frame, state, sign, what, node.thread.raised].append(node)
        elif isinstance(node, Absentee):
            alike[node.fate, node.process and node.process.exit_status].append(node)
        else:
            yield Cause(job, graph, drainage, root)
    for nodes in alike.values():
        yield Cause(job, graph, drainage, nodes)


def _background_deadlocks(job: Job, graph: WaitGraph[Node], known: list[Cause]) -> list[Cause]:
    """Threads can deadlock while the main thread polls or sleeps, and so does not lead to them."""
    explained = {node for cause in known for node in cause.root}
    starts = [a for a in job.actors if a in graph.stuck and a.wait_kind in _LOCKS]
    return [
        cause
        for cause in _causes(job, graph, graph.drains(starts))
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
    return Judged(explanation.verdict, cause.finding(explanation))


def _explain(cause: Cause) -> Explanation:
    node = cause.root[0]
    if cause.is_cycle and cause.actors:
        explanation = explain_cycle(cause)
        if cause.stuck:
            return explanation
        way_out = "a time-out, another thread or something outside the job may yet end these waits"
        facts = [*explanation.facts, way_out]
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
    if call := blocked_call(cause.actors[0]):
        return explain_unfinished(call.operation)
    return explain_sink(cause)


def _weight(judged: Judged) -> tuple[int, int, int, tuple[int, ...]]:
    finding = judged.finding
    certainty = list(Certainty).index(finding.certainty)
    gravity = _GRAVITY.index(judged.verdict)
    return gravity, -len(finding.waiting_ranks), certainty, finding.culprit_ranks


def _missing_ranks(job: Job, findings: tuple[Finding, ...]) -> Iterator[Gap]:
    if job.snapshot.from_files:
        if not findings:
            yield Gap("the cause", "these files do not show it", COLLECT_MORE)
        return
    blamed = {rank for finding in findings for rank in finding.culprit_ranks}
    if missing := [r for r in job.world if r not in job.ranks and r not in blamed]:
        if set(missing) <= set(job.snapshot.launched):
            yield Gap(name_ranks(missing), "already exited", "look in the job's log")
        else:
            advice = "run `rankle attach` on the job's other hosts too"
            yield Gap(name_ranks(missing), "not found on this host", advice)
    for process in job.snapshot.processes:
        if (
            process.role is Role.RANK
            and process.state is State.EXITED
            and process.rank not in blamed
            and process.ending is None
        ):
            name = phrases.process_name(process)
            yield Gap(name, f"it {phrases.ending(process.exit_status)}", "look in the job's log")
