"""What ended a job from outside it: a machine, the kernel, a scheduler or a person.

Frameworks read the messages. Whether one is the first cause is decided here, alike for all.
"""

import signal
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from rankle.analysis.findings.codes import Code, Section, Trait
from rankle.analysis.findings.fault import Basis, Fault, Standing, Words
from rankle.analysis.rules.endings import OUT_OF_MEMORY, consequences, ending_of, ranks_in
from rankle.analysis.rules.failures import TOLD_TO_STOP, is_victim, symptom_of
from rankle.analysis.rules.known_errors import error_of
from rankle.analysis.rules.messages import Log, quote
from rankle.knowledge import catalog, glibc
from rankle.knowledge.framework import Symptom
from rankle.model.endings import Ending
from rankle.model.events import Event
from rankle.model.report import Action, Blame, Certainty, Verdict
from rankle.model.snapshot import Process, Role
from rankle.model.times import seconds_between
from rankle.model.wording import listed, name_ranks

NODE_FAILED = Code(
    "node-failed",
    Section.MACHINE,
    "A scheduler lost a node of the job.",
    "Run again without that node, and read its own logs.",
    "A node that is only cut off, or very busy, looks the same.",
)
PROCESS_LOST = Code(
    "process-lost",
    Section.UNKNOWN,
    "A runtime reports that one of its processes died or fell silent, and nothing says why.",
    "Read that process's log, and `dmesg` on its host.",
)

_BEFORE_A_FAILURE, _AFTER_A_FAILURE = 2 * 3600, 600
"""A fault shows only once a time-out has run out, and a kernel may be slow to log one."""


def from_outside(
    log: Log, fault: Fault, covers: Callable[[Process], object] = lambda _: False
) -> None:
    """It leads unless a rank had failed before. `covers` says whose end is this very fault."""
    ended = _ended(log)
    if log.job.was_searched_for and not ended:
        log.faults.append(replace(fault, standing=Standing.WARNING))
    elif any(_failed_first(log, each, fault.events[0]) and not covers(each) for each in ended):
        log.faults.append(replace(fault, standing=Standing.SYMPTOM))
    else:
        words = replace(fault.words, consequences=list(consequences(ended)))
        fault = replace(fault, words=words, waiting=ranks_in(ended))
        log.faults.append(replace(fault, standing=Standing.STATED, explains=_is_aftermath))


def _is_aftermath(other: Fault) -> bool:
    is_lead = other.standing is Standing.LEAD
    return other.basis is Basis.ENDINGS or other.code.has(Trait.NO_CAUSE) or is_lead


def _ended(log: Log) -> list[Process]:
    return [p for p in log.job.snapshot.processes if p.ending and p.role is not Role.LAUNCHER]


def _failed_first(log: Log, process: Process, event: Event) -> bool:
    ending, status = ending_of(process), process.exit_status or 0
    order = precedes(process.source, ending, event)
    if order is False or is_victim(log.job, process):
        return False
    is_crash = -status in glibc.FATAL_SIGNALS and status != -signal.SIGABRT
    is_bare_abort = status == -signal.SIGABRT and not ending.last_words
    is_told = ending.is_explained and not is_bare_abort
    return is_told or is_crash or bool(order and status == -signal.SIGKILL)


def precedes(source: str, earlier: Ending | Event, event: Event) -> bool | None:
    """None if nothing orders them. What a tool says of a job afterwards is pasted anywhere."""
    seconds = seconds_between(earlier.when, event.when)
    if seconds is not None and 1 < abs(seconds) < _BEFORE_A_FAILURE:
        return seconds > 0
    if source == event.source and earlier.line and "afterwards" not in event.fields:
        return earlier.line < event.line
    return None


def is_of_that_time(log: Log, event: Event) -> bool | None:
    """Whether a node's line is from when the job failed. None if either time is unknown."""
    if log.job.was_searched_for:
        return True
    own = (each for each in log.job.snapshot.events if catalog.symptom_in(each.text))
    endings = (each.ending for each in log.job.snapshot.processes if each.ending)
    times = {each.when for each in own} | {each.when for each in endings}
    gaps = [gap for time in times if (gap := seconds_between(event.when, time)) is not None]
    return any(-_AFTER_A_FAILURE <= gap <= _BEFORE_A_FAILURE for gap in gaps) if gaps else None


def stopped(
    log: Log,
    events: Sequence[Event],
    words: Words,
    blame: Blame,
    action: Action | None = None,
) -> None:
    """With an unknown blame it may be a mere teardown, and any earlier error goes before it."""
    kinds = set(Symptom) - {Symptom.TOLD_TO_STOP} if blame is Blame.UNKNOWN else {Symptom.TIMED_OUT}
    first, ended = events[0], _ended(log)
    signs = [(e.source, e) for e in log.job.snapshot.events if catalog.symptom_in(e.text) in kinds]
    endings = [(p.source, ending_of(p)) for p in ended if symptom_of(p) in kinds]
    if blame is Blame.UNKNOWN:
        endings += [(p.source, ending_of(p)) for p in ended if (p.exit_status or 0) > 0]
    orders = [precedes(*each, first) for each in signs] + [precedes(*e, first) for e in endings]
    has_hung = any(each is not False for each in orders) or (log.has_stacks and not ended)
    if log.is_explained or has_hung or any(_failed_first(log, p, first) for p in ended):
        if blame is not Blame.UNKNOWN:
            log.note(f"in the end, {words.headline}")
        return
    words = replace(words, evidence=[quote(events), *words.evidence, "no rank had failed by then"])
    fault = Fault(TOLD_TO_STOP, Verdict.FAILURE, words, blame=blame, action=action, events=events)
    from_outside(log, fault)


def node_failed(log: Log, events: Sequence[Event], hosts: Collection[str], *facts: str) -> None:
    nodes = sorted(log.job.places.nodes_of(hosts))
    which = f"node{'s' * (len(nodes) > 1)} {listed(nodes)}" if nodes else "a node of the job"
    advice = "run again without it, and read its own logs: its kernel's, and its daemon's"
    words = Words(f"{which} failed, or was cut off", advice, [quote(events), *facts])
    fault = Fault(NODE_FAILED, Verdict.FAILURE, words, hosts=nodes, excludes=nodes, events=events)
    # Its ranks vanish with it. Their peers may know before the scheduler does.
    from_outside(log, fault, lambda process: not ending_of(process).is_explained)


def out_of_memory(log: Log, events: Sequence[Event], words: Words, ranks: set[int]) -> None:
    """`words.headline` follows the name of whoever was killed. `ranks` is empty if none is told."""
    killed = list(filter(was_killed, _ended(log)))
    # A launcher ends the survivors with the same signal, in the end.
    ranks = ranks or ranks_in([each for each in killed if each.exit_status == -signal.SIGKILL][:1])
    ranks = ranks or ranks_in(killed)
    host = log.job.places.writer_of(events[0]) or log.job.places.host_of(min(ranks, default=None))
    pid = events[0].fields.get("pid")
    who = name_ranks(ranks) if ranks else f"process {pid}" if pid else "a process"
    headline = f"{who} {'were' if len(ranks) > 1 else 'was'} killed for lack of host memory"
    headline += f" on {host}" * bool(host) + f": {words.headline}"
    facts = [
        quote(events),
        *words.evidence,
        "an out-of-memory killer is about the host's memory, not a GPU's",
    ]
    fault = Fault(OUT_OF_MEMORY, Verdict.FAILURE, Words(headline, words.help, facts), ranks)
    if not any(each.code is OUT_OF_MEMORY for each in log.faults):
        from_outside(log, replace(fault, certainty=Certainty.LIKELY, events=events), was_killed)


def was_killed(process: Process) -> bool:
    """Itself, or a worker of it."""
    known = error_of(process)
    is_bare = process.exit_status == -signal.SIGKILL and not ending_of(process).is_explained
    return is_bare or bool(known and known[0].is_kill)


def process_lost(
    log: Log, events: Sequence[Event], words: Words, ranks: set[int], *hosts: str
) -> None:
    """It is no news beside the lost process's own error."""
    suspects = (each for each in _ended(log) if each.rank in ranks or not ranks)
    is_told = any(ending_of(p).is_explained and not is_victim(log.job, p) for p in suspects)
    if not (log.is_explained or is_told):
        words = replace(words, evidence=[quote(events), *words.evidence])
        fault = Fault(PROCESS_LOST, Verdict.FAILURE, words, ranks, hosts=hosts, events=events)
        from_outside(log, replace(fault, certainty=Certainty.LIKELY), was_killed)
