"""Runs the frameworks' rules on a job's messages, by their weight."""

from rankle.analysis.findings.fault import Fault, Note, Standing
from rankle.analysis.job.index import Job
from rankle.analysis.rules.failures import PEER_LOST
from rankle.analysis.rules.messages import Log, Messages, Weight, quote, ranks_behind, writers
from rankle.knowledge import plugins
from rankle.model.report import Certainty, Verdict
from rankle.model.snapshot import Gap
from rankle.model.wording import listed


def read_messages(job: Job) -> list[Fault | Note | Gap]:
    known: list[tuple[str, Messages]] = plugins.hooks("rules", "MESSAGES")
    log = Log(job, [messages for _, messages in known])
    rules = [(weight, name, rule) for name, each in known for weight, rule in each.rules]
    own = [(Weight.VICTIMS, "lost peers", _victims), (Weight.LEAD, "red herrings", _red_herrings)]
    for _, name, rule in sorted([*rules, *own], key=lambda each: each[0]):
        with plugins.guarded(name, log.remarks.append):
            rule(log)
    return [*log.faults, *log.remarks]


def _victims(log: Log) -> None:
    # The lowest library is the one that knows the peer's address.
    events = [event for each in reversed(log.known) for event in each.victims(log)]
    if events and not (log.is_explained or log.job.snapshot.has_endings):
        peers = list(dict.fromkeys(each.fields["peer"] for each in events if "peer" in each.fields))
        where = f" on {listed(peers)}" if peers else ""
        log.find(
            Verdict.FAILURE,
            Standing.SYMPTOM,
            PEER_LOST,
            f"{writers(events)} lost the connection to a peer{where}",
            certainty=Certainty.POSSIBLE,
            evidence=[quote(events[:1]), "whoever prints this is a victim: the peer ended first"],
            help=f"find the first error or exit in the logs of the other ranks{where}",
            waiting=ranks_behind(events),
        )


def _red_herrings(log: Log) -> None:
    for known in log.known:
        for kind, reason in known.dismissed.items():
            if log[kind]:
                log.note(reason)
