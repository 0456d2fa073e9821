"""Consequences, red herrings, and leads that come from versions and settings."""

from collections import defaultdict

from rankle.analysis.findings.fault import Standing
from rankle.analysis.job.log import Log, quote, ranks_of, writers
from rankle.frameworks.nccl.known_hangs import hangs_in
from rankle.frameworks.nccl.rules.warnings import warnings
from rankle.frameworks.nccl.warnings import Weight
from rankle.knowledge import catalog
from rankle.model.events import Event
from rankle.model.report import Certainty, Verdict
from rankle.model.wording import listed

_DISMISSED = {
    "torch.teardown": "PyTorch's lines on corrupted data and on taking the process down, and the "
    "SIGABRT after them, follow from an earlier time-out or error",
    "torch.ipv6": "`Address family not supported by protocol` is harmless: it only means no IPv6",
    "torch.not-destroyed": "the warning about `destroy_process_group()` is printed on the way out, "
    "and is not why the process ended",
    "horovod.shutdown": "`Horovod has been shut down` is a consequence: another rank ended first",
    "vllm.no-block": "`No available shared memory broadcast block` only says that a worker is slow "
    "or idle; it is not a lack of shared memory",
    "ray.folded": "Ray folded similar lines, so a rank that seems silent may not be; "
    "RAY_DEDUP_LOGS=0 keeps them",
}
_UNEXPLAINED_HANGS = ("timed-out", "watchdog-stuck", "init-unfinished", "call-under-way")
_MOST_LEADS = 3


def victims(log: Log) -> None:
    """Lines that say only that a peer has gone."""
    from_nccl = warnings(log, Weight.CONSEQUENCE)
    events = [
        *(event for each in from_nccl.values() for event in each),
        *log["gloo.closed"],
        *log["horovod.shutdown"],
    ]
    if log.is_explained or log.job.snapshot.has_endings:
        for warning, each in from_nccl.items():
            log.note(f"a consequence: {quote(each)}; {warning.meaning}")
        if log.is_explained and (closed := log["gloo.closed"]):
            log.note(f"a consequence: {writers(closed)} lost the connection when a peer ended")
    elif events:
        peers = list(
            dict.fromkeys(event.fields["peer"] for event in events if "peer" in event.fields)
        )
        where = f" on {listed(peers)}" if peers else ""
        log.find(
            Verdict.FAILURE,
            Standing.SYMPTOM,
            "peer-lost",
            f"{writers(events)} lost the connection to a peer{where}",
            certainty=Certainty.POSSIBLE,
            evidence=[quote(events[:1]), "whoever prints this is a victim: the peer ended first"],
            help=f"find the first error or exit in the logs of the other ranks{where}",
            waiting=ranks_of(events),
        )


def red_herrings(log: Log) -> None:
    for warning, events in warnings(log, Weight.HARMLESS).items():
        log.note(f"`{events[0].text[:80]}` is not a fault in itself: {warning.meaning}")
    for kind, reason in _DISMISSED.items():
        if log[kind]:
            log.note(reason)
    has_nccl_lines = any(event.kind.startswith("nccl.") for event in log.job.snapshot.events)
    if has_nccl_lines and not (
        log.reading.judged or log.has_stacks or log.job.snapshot.has_endings
    ):
        advice = "run `rankle attach PID` during the hang, or log the calls with NCCL_DEBUG=INFO "
        log.gap(
            "the cause", "NCCL's lines show no fault", advice + "NCCL_DEBUG_SUBSYS=INIT,ENV,COLL"
        )


def differences(log: Log) -> None:
    """Among writers whose ranks are unknown. Those of known ranks are compared with the job's."""
    values: dict[str, dict[str, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for event in log["nccl.version"]:
        if "banner" in event.fields:
            values["the version of nccl"][event.fields.get("version", "")].append(event)
    for event in log["nccl.setting"]:
        if (name := event.fields.get("name", "")) in catalog.AGREED_SETTINGS:
            values[name][event.fields.get("value", "")].append(event)
    for what, camps in values.items():
        if len(camps) > 1 and not all(ranks_of(events) for events in camps.values()):
            sides = [f"{value} on {writers(events)}" for value, events in camps.items()]
            log.note(f"{what} must agree across ranks, and is {listed(sides)}")


def known_hangs(log: Log) -> None:
    codes = [each.finding.code for each in log.reading.judged]
    if codes[0] not in _UNEXPLAINED_HANGS if codes else log.job.snapshot.has_endings:
        return
    versions = {process.versions.get("nccl", "") for process in log.job.snapshot.processes}
    for version in sorted(versions - {""})[:2]:
        for hang in hangs_in(version)[:_MOST_LEADS]:
            trial = f"; to test it, {hang.workaround}" if hang.workaround else ""
            log.note(
                f"a lead by version alone: NCCL {version} predates the fix in {hang.fixed_in} for "
                f"a hang {hang.condition}{trial} ({hang.source})"
            )
