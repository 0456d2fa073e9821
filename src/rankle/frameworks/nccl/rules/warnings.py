"""NCCL's warnings: the first that states a fault, and those that follow from it."""

import re
from collections import defaultdict

from rankle.analysis.findings.codes import DECLARED, Code, Section
from rankle.analysis.findings.fault import Standing
from rankle.analysis.grouping import grouped
from rankle.analysis.job.links import is_loopback
from rankle.analysis.rules.connections import WRONG_INTERFACE
from rankle.analysis.rules.messages import Log, number, quote, ranks_behind
from rankle.frameworks.nccl.warnings import BY_NAME, KERNEL_FAULT, SLICE_SIZES, Gravity, NcclWarning
from rankle.model.events import Event
from rankle.model.report import Blame, Certainty, Verdict

NETWORK_ERROR = Code(
    "network-error",
    Section.SETUP,
    "A transfer of NCCL's failed.",
    "Check the adapter and the link of both hosts.",
    "A peer that has exited gives the same errors.",
    blame=Blame.INFRASTRUCTURE,
)
VERSION_MISMATCH = Code(
    "version-mismatch",
    Section.SETUP,
    "Ranks disagreed while NCCL connected them.",
    "Use the same releases and settings on every node.",
)
SETUP_MISMATCH = VERSION_MISMATCH.also("setup-mismatch")
WORLD_SIZE_MISMATCH = VERSION_MISMATCH.also("world-size-mismatch")
DUPLICATE_GPU = Code(
    "duplicate-gpu",
    Section.SETUP,
    "Two processes claim one GPU or one rank.",
    "Choose the device by the local rank; give each process its own rank.",
)
DUPLICATE_RANK = DUPLICATE_GPU.also("duplicate-rank")
SHARED_MEMORY_FULL = Code(
    "shared-memory-full",
    Section.SETUP,
    "NCCL could not get its segment in `/dev/shm`.",
    "Enlarge it: `--shm-size`, or `--ipc=host`.",
    blame=Blame.RESOURCES,
)
SHARED_MEMORY_FAILED = SHARED_MEMORY_FULL.also("shared-memory-failed")
CUDA_ERROR = Code(
    "cuda-error",
    Section.SETUP,
    "A CUDA call failed inside NCCL, or a warning that Rankle does not know ended a call.",
    "Start from that message, with `NCCL_DEBUG=INFO`.",
    "CUDA reports an earlier kernel's fault at whichever call comes next.",
    blame=Blame.UNKNOWN,
)
NCCL_ERROR = CUDA_ERROR.also("nccl-error")
_BLAMES = (
    ("device-side assert", Blame.CODE),
    ("illegal memory access", Blame.CODE),
    ("out of memory", Blame.RESOURCES),
    ("ibv_reg_mr", Blame.CONFIGURATION),
    ("unable to register memory", Blame.CONFIGURATION),
)


def warnings(log: Log, gravity: Gravity) -> dict[NcclWarning, list[Event]]:
    """In the order in which they first stand."""
    named = ((BY_NAME.get(event.fields.get("name", "")), event) for event in log["nccl.warning"])
    return grouped((known, event) for known, event in named if known and known.gravity is gravity)


def stated_faults(log: Log) -> None:
    codes = set()
    for warning, events in warnings(log, Gravity.FAULT).items():
        if warning.code not in codes:
            codes.add(warning.code)
            _report(log, warning, events, Standing.STATED, Certainty.PROVEN)


def suspected_faults(log: Log) -> None:
    for warning, events in list(warnings(log, Gravity.SUSPECT).items())[:4]:
        if re.search(KERNEL_FAULT, events[0].fields.get("error", "")):
            # A kernel's fault spreads to peers, so only the first in each log is blamed.
            events = list({event.source: event for event in reversed(events)}.values())[::-1]
        if log.is_explained or any(_precedes(each, events[0]) for each in log["cuda.error"]):
            log.note(f"probably a consequence: {quote(events)}")
        elif warning.name == "order":
            _report(log, warning, events, Standing.LEAD, Certainty.POSSIBLE, Verdict.DEADLOCK)
        elif any(_precedes(each, events[0]) for each in log["torch.timeout"]):
            log.note(f"a consequence of the time-out before it: {quote(events)}")
        else:
            _report(log, warning, events, log.standing(events), Certainty.LIKELY)


def _precedes(one: Event, other: Event) -> bool:
    return one.source == other.source and one.line < other.line


def _report(
    log: Log,
    warning: NcclWarning,
    events: list[Event],
    standing: Standing,
    certainty: Certainty,
    verdict: Verdict = Verdict.FAILURE,
) -> None:
    first, code = events[0], DECLARED[warning.code]
    headline = warning.meaning.format_map(defaultdict(lambda: "?", first.fields))
    facts = [quote(events), warning.caveat, _protocols(first)]
    if peer := first.fields.get("peer"):
        headline += f" (the peer is {peer})"
        if warning.name == "unreachable" and is_loopback(peer):
            code = WRONG_INTERFACE
            facts.append("that is a loopback address, which cannot reach another host")
    culprits = ranks_behind(events) if warning.is_local else set()
    pair = {number(first, "one"), number(first, "other")}
    if None not in pair:
        facts.append("those ranks are numbered within the communicator")
        culprits = ranks_behind(events) if ranks_behind(events) == pair else set()
    if first.rank is None and (device := first.fields.get("device")):
        facts.append(f"the `[{device}]` in NCCL's lines is a CUDA device, not a rank")
    log.find(
        verdict,
        standing,
        code,
        headline,
        certainty=certainty,
        evidence=facts,
        help=warning.help,
        culprits=culprits,
        blame=next((blame for words, blame in _BLAMES if words in first.text.lower()), None),
    )


def _protocols(event: Event) -> str:
    sent, expected = (SLICE_SIZES.get(number(event, name) or 0) for name in ("sent", "expected"))
    if not (sent and expected):
        return ""
    return (
        f"in NCCL 2.4 those are the slice sizes of the {sent} and {expected} protocols, so the two "
        "ranks probably chose different protocols: their settings, versions or sizes differ"
    )


def unlisted_errors(log: Log) -> None:
    """A warning that Rankle does not know counts as an error if NCCL then unwound its stack."""
    if not (events := log["nccl.other"]) or log.is_explained:
        return
    unwound = {event.writer for event in log["nccl.unwound"]}
    fatal = [event for event in events if event.writer in unwound]
    # A remote error is also what the unknown warning itself may have been returned as.
    if not fatal or warnings(log, Gravity.CONSEQUENCE).keys() - {BY_NAME["remote-error"]}:
        for event in list({event.fields.get("gist"): event for event in events}.values())[:3]:
            log.note(f"a warning that Rankle cannot judge: {quote([event])}")
        return
    log.find(
        Verdict.FAILURE,
        log.standing(fatal),
        NCCL_ERROR,
        f"a call into NCCL failed with `{fatal[0].text[:120]}`",
        certainty=Certainty.POSSIBLE,
        evidence=[quote(fatal[:1]), "the `file:line -> code` lines after it are the same error"],
        help="start from this warning; NCCL_DEBUG=INFO on every rank shows what led up to it",
    )
