"""One report on several jobs: each is diagnosed alone, and those of one cause stand together."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from rankle.analysis.findings.codes import DECLARED, Section, Trait
from rankle.analysis.grouping import grouped
from rankle.analysis.job.places import Places
from rankle.model.report import Action, Blame, Finding, JobOutcome, RecurringHost, Report
from rankle.model.snapshot import LoggedJob, Snapshot
from rankle.model.wording import listed


@dataclass(frozen=True)
class Diagnosed:
    job: LoggedJob
    snapshot: Snapshot
    report: Report
    cause: str


def parts_of(snapshot: Snapshot) -> dict[str, Snapshot]:
    """By job. What belongs to none, such as a node's kernel log, is shown to each."""
    processes = grouped((each.job, each) for each in snapshot.processes)
    events = grouped((each.job, each) for each in snapshot.events)
    return {
        job.name: replace(
            snapshot,
            processes=tuple(processes.get(job.name, ())),
            events=(*events.get(job.name, ()), *events.get("", ())),
            jobs=(),
        )
        for job in snapshot.jobs
    }


def joint_report(oldest_first: Sequence[Diagnosed]) -> Report:
    """A cause goes before a mere symptom, a common one before a rare one, and then the latest."""
    causes = list(grouped((each.cause, each) for each in reversed(oldest_first)).values())
    causes.sort(key=lambda alike: (-_shows_cause(alike[0].report), -len(alike)))
    lead, firsts = (
        causes[0][0],
        [_first_finding(alike) for alike in causes if alike[0].report.findings],
    )
    rest = (replace(each, job=lead.job.name) for each in lead.report.findings[1:])
    outcomes = tuple(_outcome(each) for alike in causes for each in alike)
    by_host = grouped((host, each.name) for each in outcomes for host in each.hosts)
    recurring = [RecurringHost(host, tuple(jobs)) for host, jobs in by_host.items() if jobs[1:]]
    return replace(
        lead.report,
        findings=(*firsts[:1], *rest, *firsts[1:]) if lead.report.findings else (),
        jobs=outcomes,
        recurring_hosts=tuple(sorted(recurring, key=lambda each: -len(each.jobs))),
    )


def _shows_cause(report: Report) -> int:
    if not report.findings:
        return -1
    first = report.findings[0]
    code = DECLARED[first.code]
    is_vague = code.has(Trait.NO_CAUSE) or code.section is Section.UNKNOWN
    return int(first.blame is not Blame.UNKNOWN or not is_vague)


def _first_finding(alike: Sequence[Diagnosed]) -> Finding:
    first, names = alike[0].report.findings[0], sorted(each.job.name for each in alike)
    facts = [f"the same failure is in {len(names)} files: {listed(names)}"] * (len(names) > 1)
    return replace(first, job=alike[0].job.name, evidence=(*facts, *first.evidence))


def _outcome(each: Diagnosed) -> JobOutcome:
    report, blame, action, hosts = each.report, Blame.UNKNOWN, Action.INVESTIGATE, set[str]()
    for first in report.findings[:1]:
        blame, action, places = first.blame, first.action, Places(each.snapshot)
        # A bug strikes wherever its rank happens to run.
        ranks = () if blame is Blame.CODE else first.culprit_ranks
        named = () if blame is Blame.CODE else first.culprit_hosts
        hosts = places.nodes_of([*first.exclude_hosts, *named, *map(places.host_of, ranks)])
    job, told = each.job, tuple(sorted(hosts))
    return JobOutcome(
        job.name, job.sources, report.verdict, report.summary, each.cause, blame, action, told
    )
