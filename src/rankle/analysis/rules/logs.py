"""Runs the frameworks' rules on a job's messages, by their weight."""

from dataclasses import replace

from rankle.analysis.findings.fault import Fault, Note, Standing, Words
from rankle.analysis.job.index import Job
from rankle.analysis.rules.endings import ending_of, ranks_in
from rankle.analysis.rules.failures import PEER_LOST, is_victim, symptom_of
from rankle.analysis.rules.known_errors import (
    HARDWARE_FAULT,
    LOGGED_ERROR,
    fault_in,
    is_about_a_device,
    untold,
)
from rankle.analysis.rules.messages import Log, Messages, Weight, quote, ranks_behind, writers
from rankle.analysis.rules.outside import from_outside, was_killed
from rankle.analysis.rules.peers import with_missing_logs
from rankle.knowledge import catalog, plugins
from rankle.model.report import Certainty, Verdict
from rankle.model.snapshot import Gap, Role
from rankle.model.wording import listed

_MOST_REMARKS = 3


def read_messages(job: Job) -> list[Fault | Note | Gap]:
    known: list[tuple[str, Messages]] = plugins.hooks("rules", "MESSAGES")
    log = Log(job, [messages for _, messages in known])
    rules = [(weight, name, rule) for name, each in known for weight, rule in each.rules]
    own = [
        (Weight.MACHINE, "errors", _broken_hardware),
        (Weight.LOGGED_ERROR, "errors", _logged_errors),
        (Weight.VICTIMS, "lost peers", _victims),
        (Weight.LEAD, "red herrings", _red_herrings),
        (Weight.REMARK, "errors", _other_errors),
    ]
    for log.weight, name, rule in sorted([*rules, *own], key=lambda each: each[0]):
        with plugins.guarded(name, log.remarks.append):
            rule(log)
    return [*log.faults, *log.remarks]


def _broken_hardware(log: Log) -> None:
    for events in () if log.is_explained else untold(log):
        if (fault := fault_in(log, events)).code is HARDWARE_FAULT:
            from_outside(log, fault, is_about_a_device)


def _logged_errors(log: Log) -> None:
    """Beside a traceback, such a line is most often of an error that the program got over."""
    ended = [each for each in log.job.snapshot.processes if each.role is not Role.LAUNCHER]
    told = [p for p in ended if ending_of(p).is_explained and not is_victim(log.job, p)]
    is_told = not all(map(was_killed, told))
    if (lines := untold(log)) and not (is_told or log.is_explained or log.job.was_searched_for):
        fault = fault_in(log, lines[0])
        from_outside(log, replace(fault, culprits=fault.culprits or ranks_in(told)), was_killed)


def _other_errors(log: Log) -> None:
    is_all = not (log.faults or log.has_stacks or log.job.snapshot.has_endings)
    for event in log["error.other"][:1] if is_all else ():
        log.find(
            Verdict.INCONCLUSIVE,
            Standing.LEAD,
            LOGGED_ERROR,
            f"the first error that was logged is `{event.text[:160]}`",
            certainty=Certainty.POSSIBLE,
            evidence=[quote([event]), "nothing here shows whether the job failed of it"],
            help="start from that message, and give the rest of the log",
        )
    for event in log["survived"][:_MOST_REMARKS]:
        log.note(f"the job went on after this exception, so it is not the cause: {quote([event])}")
    for event in log["unread"][:_MOST_REMARKS]:
        where = f", which had come to {place}," if (place := event.fields.get("place")) else ""
        why = f"the traceback of {event.writer}{where} ends before its exception"
        log.remarks.append(Gap(f"{event.source}:{event.line}", why, "give the rest of it"))


def first_unknown_error(job: Job, fault: Fault) -> Fault:
    """For a failure that shows no cause: a line of a rank that is not seen to be a victim."""
    events = job.snapshot.events
    victims = {each.rank for each in events if catalog.symptom_in(each.text)}
    victims |= {each.rank for each in job.snapshot.processes if symptom_of(each)}
    others = (each for each in events if each.kind == "error.other")
    lines = [each for each in others if each.rank is not None and each.rank not in victims]
    if not lines:
        return fault
    first = min(lines, key=lambda each: (each.source, each.line))
    headline = f"{first.writer} logged `{first.text[:160]}`, before the job failed"
    facts = [quote([first]), fault.words.headline, "that the two are connected is inferred"]
    words = Words(headline, "start from that message", facts, fault.words.consequences)
    ranks, waiting = ranks_behind([first]), fault.waiting
    fault = Fault(LOGGED_ERROR, Verdict.FAILURE, words, ranks, waiting=waiting, events=[first])
    return replace(fault, certainty=Certainty.POSSIBLE)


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
        log.faults.append(with_missing_logs(log.job, log.faults.pop(), ranks_behind(events)))


def _red_herrings(log: Log) -> None:
    for known in log.known:
        for kind, reason in known.dismissed.items():
            if log[kind]:
                log.note(reason)
