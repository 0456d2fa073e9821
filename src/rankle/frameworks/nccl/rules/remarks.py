"""A loopback interface, consequences, red herrings, and leads from versions and settings."""

from collections import defaultdict

from rankle.analysis.findings.codes import Trait
from rankle.analysis.grouping import grouped
from rankle.analysis.job.links import is_loopback
from rankle.analysis.rules.connections import SET_INTERFACE, WRONG_INTERFACE
from rankle.analysis.rules.messages import Log, quote, ranks_behind, writers
from rankle.frameworks.nccl.known_hangs import hangs_in
from rankle.frameworks.nccl.rules.warnings import warnings
from rankle.frameworks.nccl.warnings import Gravity
from rankle.knowledge import catalog
from rankle.model.events import Event
from rankle.model.report import Certainty, Verdict
from rankle.model.wording import listed

_MOST_LEADS = 3


def interface(log: Log) -> None:
    chosen = log["nccl.interface"]
    hosts = {event.fields.get("host") for event in chosen} - {None, ""}
    local = [event for event in chosen if is_loopback(event.fields.get("address", ""))]
    if local and len(hosts) > 1 and not log["nccl.init-complete"]:
        log.find(
            Verdict.DEADLOCK,
            log.standing(chosen),
            WRONG_INTERFACE,
            f"NCCL chose the loopback interface in a job that spans {len(hosts)} hosts",
            certainty=Certainty.LIKELY,
            evidence=[quote(local), "no communicator was completed"],
            help=f"{SET_INTERFACE}; a list of exclusions such as `^docker0` lets `lo` back in",
            culprits=ranks_behind(local),
        )


def victims(log: Log) -> list[Event]:
    return [event for events in warnings(log, Gravity.CONSEQUENCE).values() for event in events]


def consequences(log: Log) -> None:
    if log.is_explained or log.job.snapshot.has_endings:
        for warning, events in warnings(log, Gravity.CONSEQUENCE).items():
            log.note(f"a consequence: {quote(events)}; {warning.meaning}")


def red_herrings(log: Log) -> None:
    for warning, events in warnings(log, Gravity.HARMLESS).items():
        log.note(f"`{events[0].text[:80]}` is not a fault in itself: {warning.meaning}")
    notices = grouped((event.fields.get("gist"), event) for event in log["nccl.notice"])
    for events in list(notices.values())[:_MOST_LEADS]:
        log.note(f"a notice of NCCL's, which is no error in itself: {quote(events)}")
    has_nccl_lines = any(event.kind.startswith("nccl.") for event in log.job.snapshot.events)
    if has_nccl_lines and not (log.faults or log.has_stacks or log.job.snapshot.has_endings):
        advice = "run `rankle attach PID` during the hang, or log the calls with NCCL_DEBUG=INFO "
        advice += "NCCL_DEBUG_SUBSYS=INIT,ENV,COLL"
        log.gap("the cause", "NCCL's lines show no fault", advice)


def differences(log: Log) -> None:
    """Among writers whose ranks are unknown. Those of known ranks are compared with the job's."""
    values: dict[str, dict[str, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for event in log["nccl.version"]:
        if "banner" in event.fields:
            values["the version of nccl"][event.fields.get("version", "")].append(event)
    for event in log["nccl.setting"]:
        if (name := event.fields.get("name", "")) in catalog.known().agreed_settings:
            values[name][event.fields.get("value", "")].append(event)
    for what, sides in values.items():
        if len(sides) > 1 and not all(ranks_behind(events) for events in sides.values()):
            parts = [f"{value} on {writers(events)}" for value, events in sides.items()]
            log.note(f"{what} must agree across ranks, and is {listed(parts)}")


def known_hangs(log: Log) -> None:
    first = log.faults[0].code if log.faults else None
    if not first.has(Trait.UNEXPLAINED_HANG) if first else log.job.snapshot.has_endings:
        return
    versions = {process.versions.get("nccl", "") for process in log.job.snapshot.processes}
    for version in sorted(versions - {""})[:2]:
        for hang in hangs_in(version)[:_MOST_LEADS]:
            trial = f"; to test it, {hang.workaround}" if hang.workaround else ""
            log.note(
                f"a lead by version alone: NCCL {version} predates the fix in {hang.fixed_in} for "
                f"a hang {hang.condition}{trial} ({hang.source})"
            )
