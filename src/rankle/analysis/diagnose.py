"""Weighs failures, waits and messages against each other, and makes the report."""

from collections.abc import Iterator

import msgspec

from rankle.analysis.findings import phrases
from rankle.analysis.findings.fault import Judged, Standing
from rankle.analysis.findings.stacks import merged_stacks
from rankle.analysis.graph.build import build_graph, judge_waits
from rankle.analysis.job.index import Job
from rankle.analysis.job.inference import with_inferred_waits
from rankle.analysis.logs import read_logs
from rankle.analysis.rules.failures import VICTIMS_ONLY, failure_findings
from rankle.analysis.rules.partial import COLLECT_MORE
from rankle.analysis.rules.records import read_dumps
from rankle.analysis.rules.results import read_results
from rankle.analysis.rules.settings import disagreements
from rankle.analysis.rules.silent_mismatches import silent_mismatches
from rankle.frameworks.sanitizers.rules.races import read_races
from rankle.model.report import SCHEMA_VERSION, Certainty, Finding, Report, Verdict
from rankle.model.snapshot import Gap, Role, Snapshot, State
from rankle.model.wording import name_ranks

_QUOTED = 24


def diagnose(snapshot: Snapshot) -> Report:
    """Says what a snapshot means. The same snapshot always gives the same report."""
    job = Job(with_inferred_waits(snapshot))
    graph = build_graph(job)
    seen, signs, remarks = judge_waits(job, graph)
    if failures := failure_findings(job):
        seen, signs, remarks = _after_failure(job, failures, seen), [], []
    has_messages = snapshot.from_files or snapshot.events
    readings = [read(job) for read in (read_races, read_dumps, read_logs) if has_messages]
    read = [each for reading in readings for each in reading.judged]
    # What was seen live is more exact than what the job's log says about it.
    judged = _in_order(job, seen, read) if snapshot.from_files else [*seen, *read]
    # Whatever else a reproducer's run shows is only the echo of that result.
    judged = read_results(job).judged or judged
    if judged:
        verdict, summary = judged[0].verdict, judged[0].finding.headline
    else:
        verdict, summary = _without_finding(snapshot, signs)
    findings = tuple(
        _with_hosts(job, each.finding)
        for each in judged
        # Once there is a cause, a rank that merely runs or sleeps is not worth a finding.
        if each.verdict is verdict or each.finding.certainty is not Certainty.POSSIBLE
    )
    gaps = (gap for reading in readings for gap in reading.gaps)
    notes = (note for reading in readings for note in reading.notes)
    return Report(
        schema=SCHEMA_VERSION,
        verdict=verdict,
        summary=summary,
        findings=findings,
        gaps=(*snapshot.gaps, *gaps, *_missing_ranks(job, findings)),
        notes=(*disagreements(job), *remarks, *notes),
        stacks=merged_stacks(job, graph, {r for each in findings[:1] for r in each.culprit_ranks}),
    )


def _with_hosts(job: Job, finding: Finding) -> Finding:
    if len(job.hosts - {""}) < 2 or finding.culprit_hosts:
        return finding
    hosts = {job.ranks[rank].host for rank in finding.culprit_ranks if rank in job.ranks} - {""}
    if finding.code == "node-silent" and finding.culprit_ranks:
        hosts = set(job.snapshot.silent_hosts)
    return msgspec.structs.replace(finding, culprit_hosts=tuple(sorted(hosts)))


def _without_finding(snapshot: Snapshot, signs: list[str]) -> tuple[Verdict, str]:
    if signs:
        return Verdict.HEALTHY, signs[0]
    if snapshot.job_status == 0:
        return Verdict.HEALTHY, "the job finished with status 0"
    if snapshot.interrupted:
        return Verdict.INCONCLUSIVE, "the job was told to stop; no fault had been seen"
    if snapshot.from_files:
        return Verdict.INCONCLUSIVE, "nothing that was read shows a fault"
    return Verdict.INCONCLUSIVE, "no rank of the job could be looked at"


def _in_order(job: Job, seen: list[Judged], read: list[Judged]) -> list[Judged]:
    """Places what messages say among what crashes, exceptions and stacks show."""

    def shows_a_cause(each: Judged) -> bool:
        return each.verdict is not Verdict.INCONCLUSIVE and each.finding.code not in VICTIMS_ONLY

    by_standing = [[each for each in read if each.standing is standing] for standing in Standing]
    causes, symptoms, leads = by_standing
    strong = [each for each in seen if shows_a_cause(each)]
    if causes and (echoes := [each for each in strong if _restates_an_event(job, each.finding)]):
        # The rank that reports a disagreement is no more to blame for having raised it.
        strong = [each for each in strong if each not in echoes]
        first, echo = causes[0].finding, echoes[0].finding
        known = any("consequence" in fact for fact in first.evidence)
        more = [fact for fact in echo.evidence if fact.startswith("a consequence") and not known]
        places = first.places or echo.places
        first = msgspec.structs.replace(first, evidence=(*first.evidence, *more), places=places)
        causes[0] = Judged(causes[0].verdict, first)
    weak = [each for each in seen if not shows_a_cause(each)]
    if not read:
        return seen
    return [*causes, *strong, *symptoms, *(() if causes or symptoms else weak), *leads]


def _restates_an_event(job: Job, finding: Finding) -> bool:
    quotes = (event.text[:_QUOTED] for event in job.snapshot.events if len(event.text) >= _QUOTED)
    is_exception = finding.code in ("uncaught-exception", "uncaught-cpp-exception")
    return is_exception and any(quote in finding.headline for quote in quotes)


def _after_failure(job: Job, failures: list[Finding], waits: list[Judged]) -> list[Judged]:
    """Once a rank has failed, the waits of the others say nothing new."""
    mismatches = list(silent_mismatches(job, (), job_failed=True))
    first = f"that made a rank fail: {failures[0].headline}"
    causes = [
        msgspec.structs.replace(finding, evidence=(*finding.evidence, first))
        for finding, was_last in mismatches
        if was_last and failures[0].code != "uncaught-exception"
    ]
    others = [finding for finding, _ in mismatches if not causes]
    judged = [Judged(Verdict.FAILURE, finding) for finding in (*causes, *failures, *others)]
    # A traceback in a log may be of an exception that was caught, long before the job hung.
    maybe_caught = job.snapshot.from_files and failures[0].certainty is not Certainty.PROVEN
    unrelated = [
        each
        for each in waits
        if maybe_caught and each.verdict is Verdict.DEADLOCK
        if set(each.finding.culprit_ranks).isdisjoint(failures[0].culprit_ranks)
    ]
    return [*unrelated, *judged]


def _missing_ranks(job: Job, findings: tuple[Finding, ...]) -> Iterator[Gap]:
    if job.snapshot.from_files:
        if not findings:
            yield Gap("the cause", "these files do not show it", COLLECT_MORE)
        return
    blamed = {rank for finding in findings for rank in finding.culprit_ranks}
    if missing := [r for r in job.world if r not in job.ranks and r not in blamed]:
        if set(missing) <= set(job.snapshot.launched):
            yield Gap(name_ranks(missing), "already exited", "look in the job's log")
        elif len(job.hosts) > 1:
            advice = "give every node of the job, and see that each answers"
            yield Gap(name_ranks(missing), "on none of the nodes that answered", advice)
        else:
            advice = "reach the job's other hosts with `rankle attach --slurm` or `--hosts`"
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
