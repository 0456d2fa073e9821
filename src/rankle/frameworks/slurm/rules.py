"""Why Slurm ended a job. `ON host` in its lines is only the node that printed them."""

import re

from ClusterShell.NodeSet import NodeSet, NodeSetException

from rankle.analysis.findings.fault import Words
from rankle.analysis.rules.messages import Log, Messages, Weight
from rankle.analysis.rules.outside import node_failed, out_of_memory, stopped
from rankle.model.events import Event
from rankle.model.report import Action, Blame

_MOST_NODES = 1024
_LAST_SNAPSHOT = "if it was hung at the time, run it under `rankle run` for a last snapshot"


def _of_this_job(log: Log, events: list[Event]) -> list[Event]:
    """The accounts and the controller's log tell of other jobs too."""
    jobs = {each.fields["job"] for each in events if "job" in each.fields}
    own = [*log["slurm.cancelled"], *log["slurm.oom"]]
    names = {each.source for each in log.job.snapshot.processes} | {each.text for each in own}
    named = {
        number for name in names for number in re.findall(r"\d{3,12}", name.rpartition("/")[2])
    }
    wanted = jobs & named or (jobs if len(jobs) == 1 and not _is_named(names) else set())
    return [each for each in events if each.fields.get("job") in (None, *wanted)]


def _is_named(names: set[str]) -> bool:
    return any(re.search(r"slurm[-_]\d|(?:JOB|STEP) \d", name) for name in names)


def _because(log: Log, *reasons: str) -> list[Event]:
    events = [*log["slurm.cancelled"], *_of_this_job(log, log["slurm.state"])]
    return [each for each in events if each.fields.get("why", "") in reasons]


def _expanded(nodes: str) -> list[str]:
    try:
        names = NodeSet(nodes.rstrip("."))
    except NodeSetException:
        return []
    return list(map(str, names)) if len(names) <= _MOST_NODES else []


def _nodes(log: Log) -> None:
    named = _of_this_job(log, log["slurm.node"])
    if events := named or _because(log, "NODE FAILURE"):
        hosts = [host for each in named for host in _expanded(each.fields["nodes"])]
        fact = "the node after `ON` is only the one that printed" * bool(log["slurm.cancelled"])
        where = "slurmctld's log names the node, after `on failed node`" * (not named)
        node_failed(log, events, hosts, fact, where)


def _memory(log: Log) -> None:
    events = sorted(log["slurm.oom"], key=lambda each: not each.host)
    if events := events or _because(log, "OUT OF MEMORY"):
        why = "the step reached its own limit in Slurm, whatever the node had free"
        out_of_memory(log, events, Words(why, "raise `--mem`, or use less"), set())


def _cancelled(log: Log) -> None:
    if events := _because(log, "TIME LIMIT"):
        advice = f"raise `--time`, or save a checkpoint on `--signal`; {_LAST_SNAPSHOT}"
        words = Words("Slurm cancelled the job: time limit", advice)
        stopped(log, events, words, Blame.CONFIGURATION)
    elif events := _because(log, "PREEMPTION", "JOB REQUEUE"):
        headline = f"Slurm cancelled the job: {events[0].fields['why'].lower()}"
        words = Words(headline, "run it again from its last checkpoint")
        stopped(log, events, words, Blame.INFRASTRUCTURE, Action.RETRY)
    elif events := _because(log, ""):
        advice = "`sacct -j JOB -o State%30` gives the user who ran `scancel`, if anyone did"
        stopped(
            log, events, Words("Slurm cancelled the job, and gave no reason", advice), Blame.UNKNOWN
        )


MESSAGES = Messages(
    rules=((Weight.MACHINE, _nodes), (Weight.MACHINE, _memory), (Weight.STOPPED, _cancelled))
)
