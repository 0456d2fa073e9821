"""An error whose words say whose fault it is, whether it ended a process or was only logged."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Fault, Standing, Words
from rankle.analysis.job.index import Job
from rankle.analysis.rules.endings import ending_of, subject_of
from rankle.analysis.rules.messages import Log, quote, ranks_behind, writers
from rankle.knowledge import errors
from rankle.knowledge.errors import KnownError, Meaning
from rankle.model.events import Event
from rankle.model.report import Blame, Certainty, Verdict
from rankle.model.snapshot import Process
from rankle.model.threads import Frame
from rankle.model.wording import for_many, name_ranks

HARDWARE_FAULT = Code(
    "hardware-fault",
    Section.MACHINE,
    "A device, or a link between devices, has failed. The line that met it is not at fault.",
    "Keep the job off that host, and have it reset or repaired.",
    "A kernel's log outlives jobs, so a line without a time may be an old one.",
    blame=Blame.HARDWARE,
)
LOGGED_ERROR = Code(
    "logged-error",
    Section.ENDED,
    "A rank logged an error, and no traceback shows how it ended.",
    "Start from that message.",
    "The program may have handled the error, and gone on.",
    blame=Blame.UNKNOWN,
)

_OF_A_DEVICE = re.compile(r"(?i)\b(?:cuda|hip|nccl|cublas|cudnn|xla)|device|\bgpu")
_LONGEST_QUOTE = 140


def error_of(process: Process) -> tuple[KnownError, str] | None:
    """With the words in which it was found. The first of a chain is the nearest to the cause."""
    ending = ending_of(process)
    raised = ending.raised
    chain = (*raised.earlier, f"{raised.type}: {raised.message}") if raised else ()
    found = ((errors.error_in(words), words) for words in (*chain, ending.last_words) if words)
    return next(((known, words) for known, words in found if known), None)


def is_about_a_device(process: Process) -> bool:
    """A broken device makes any of these errors, on its own rank and on its peers."""
    return _OF_A_DEVICE.search(ending_of(process).last_words) is not None


def with_meaning(job: Job, fault: Fault) -> Fault:
    if not (found := next(filter(None, map(error_of, fault.ended[:1])), None)):
        return fault
    known, words = found
    raised = ending_of(fault.ended[0]).raised
    files = (frame.file or "" for frame in (raised.frames if raised else ()))
    meaning = known.read("\n".join([words, *files]), job.places.pids)
    # The runtime prints what a thread threw with no prefix, but the thread's own line has one.
    lines = [e for e in job.snapshot.events if e.kind == "error" and e.fields["name"] == known.name]
    if not fault.culprits and (ranks := ranks_behind(lines)):
        fault, subject = replace(fault, culprits=ranks), _said_of(lines, meaning.phrase)
    else:
        subject = subject_of(fault.ended, meaning.phrase)
    cut = words[:_LONGEST_QUOTE] + "..." * (len(words) > _LONGEST_QUOTE)
    fault = fault.worded(headline=f"{subject} (`{cut}`)", help=meaning.help, before=meaning.facts)
    hosts = {each.host for each in fault.ended}
    return _blaming(job, replace(fault, restates_event=False), meaning, hosts)


def _said_of(events: Sequence[Event], phrase: str) -> str:
    is_one = len({each.writer for each in events}) == 1
    return f"{writers(events)} {phrase if is_one else for_many(phrase)}"


def _blaming(job: Job, fault: Fault, meaning: Meaning, hosts: set[str]) -> Fault:
    fault = replace(fault, blame=meaning.blame, action=meaning.action, devices=meaning.devices)
    if meaning.blame is not Blame.HARDWARE:
        return fault
    nodes = job.places.nodes_of({*hosts, *map(job.places.host_of, fault.culprits)})
    met = [phrases.position(Frame(p.function, p.file, p.line)) for p in fault.places[:1] if p.file]
    facts = [f"{place} is only where the error surfaced" for place in met]
    if not nodes:
        whose = name_ranks(fault.culprits) if fault.culprits else "that process"
        facts.append(f"nothing here names the host of {whose}")
    fault = replace(fault.worded(before=facts), places=())
    return replace(fault, code=HARDWARE_FAULT, hosts=nodes, excludes=nodes)


def fault_in(log: Log, events: list[Event]) -> Fault:
    """For lines of one known error."""
    name = events[0].fields["name"]
    meaning = Meaning("has logged an error", Blame.UNKNOWN, "start from that message")
    for known in (each for each in errors.every() if each.name == name):
        meaning = known.read(events[0].text, log.job.places.pids)
    ranked = [each for each in events if each.rank is not None] or events[:1]
    words = Words(_said_of(ranked, meaning.phrase), meaning.help, [quote(ranked), *meaning.facts])
    fault = Fault(LOGGED_ERROR, Verdict.FAILURE, words, ranks_behind(events), events=events)
    fault = replace(fault, certainty=Certainty.LIKELY, standing=Standing.SYMPTOM)
    return _blaming(log.job, fault, meaning, set(map(log.job.places.writer_of, ranked)))


def untold(log: Log) -> list[list[Event]]:
    """The lines of each known error that no process is seen to have ended in."""
    ended = [each for each in log.job.snapshot.processes if each.ending]
    told = {found[0].name for found in map(error_of, ended) if found}
    lines: dict[str, list[Event]] = {}
    for event in log["error"]:
        if event.fields["name"] not in told:
            lines.setdefault(event.fields["name"], []).append(event)
    return list(lines.values())
