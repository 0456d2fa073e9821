"""Whose fault an Xid is, and whether it is this job's. The numbers are NVIDIA's."""

from dataclasses import replace

from rankle.analysis.findings.fault import Fault, Words
from rankle.analysis.rules.endings import ending_of, ranks_in, subject_of
from rankle.analysis.rules.failures import is_victim
from rankle.analysis.rules.known_errors import HARDWARE_FAULT, LOGGED_ERROR, is_about_a_device
from rankle.analysis.rules.messages import Log, Messages, Weight, number, quote, ranks_behind
from rankle.analysis.rules.outside import from_outside, is_of_that_time
from rankle.model.events import Event
from rankle.model.report import Action, Blame, Certainty, Verdict
from rankle.model.snapshot import Process
from rankle.model.wording import name_ranks

_OFF_THE_BUS, _CONTAINED, _ADVICE = 79, 94, 154
_OF_THE_PROGRAM = (13, 31, 43)
_BROKEN = {
    _OFF_THE_BUS: "has fallen off the bus",
    **dict.fromkeys((48, 95, 140, 171, 172), "has an uncorrectable ECC error in its memory"),
    _CONTAINED: "had a contained ECC error, which ends one process",
    64: "could not remap a bad row of its memory",
    **dict.fromkeys((74, *range(144, 151)), "has an NVLink error"),
    **dict.fromkeys((62, 109, 119, 120), "has stopped answering its driver"),
}
_RECOVERS = ("none", "")


def _what_broke(event: Event) -> str | None:
    xid = number(event, "previous") or number(event, "xid")
    if event.kind == "nvidia.switch":
        return f"has a fatal error (SXid {xid})"
    if event.kind == "nvidia.lost":
        return _BROKEN[_OFF_THE_BUS]
    if xid == _ADVICE and event.fields.get("recovery", "").lower() not in _RECOVERS:
        return f"needs to be recovered (Xid {xid})"
    is_grave = xid in _BROKEN and "mild" not in event.fields
    return f"{_BROKEN[xid or 0]} (Xid {xid})" if is_grave else None


def _struck(log: Log) -> list[Process]:
    """Those that ended in an error of their own device's."""
    ended = (each for each in log.job.snapshot.processes if each.ending)
    return [each for each in ended if is_about_a_device(each) and not is_victim(log.job, each)]


def _whose(log: Log, event: Event) -> tuple[str, int | None]:
    """The host, and the rank that used the device."""
    places, host = log.job.places, log.job.places.writer_of(event)
    rank = places.rank_with("pid", event.fields.get("pid", ""), host)
    bus = event.fields.get("bus", "").lower()
    if not host and rank is None:
        # Like nodes have the same addresses, so only a rank that met an error tells which it is.
        met = ranks_in(_struck(log)) | ranks_behind(log["cuda.error"])
        hosts = {places.host_of(each) for each in met} if met else places.hosts
        host = next(iter(hosts)) if len(hosts) == 1 else ""
    rank = places.rank_with("bus", bus, host) if rank is None else rank
    return host or places.host_of(rank), rank


def _is_foreign(log: Log, event: Event) -> bool:
    """Whether every rank's device is known, and this is none of them."""
    host, rank = _whose(log, event)
    placed = {each.rank for each in log["place"] if "bus" in each.fields and each.host}
    is_all_known = log.world_size is not None and placed >= set(range(log.world_size))
    is_elsewhere = bool(host) and not log.job.places.ranks_on(host)
    return (
        is_all_known and rank is None and (is_elsewhere or (bool(host) and "bus" in event.fields))
    )


def _broken_devices(log: Log) -> None:
    every = [*log["nvidia.xid"], *log["nvidia.switch"], *log["nvidia.lost"]]
    grave = [each for each in every if _what_broke(each)]
    events = [e for e in grave if is_of_that_time(log, e) is not False and not _is_foreign(log, e)]
    if not events:
        for event in grave[:1]:
            log.note(f"not of this job, by its time or its GPU: {quote([event])}")
        return
    # The driver's advice, and a contained error, follow the error that says the most.
    events.sort(
        key=lambda e: (number(e, "xid") in (_ADVICE, _CONTAINED), _whose(log, e)[1] is None)
    )
    first, (host, rank) = events[0], _whose(log, events[0])
    alike = [each for each in events if _whose(log, each)[0] == host]
    near = [p for p in _struck(log) if log.job.places.host_of(p.rank) in (host, "") or not host]
    ranks = {rank} if rank is not None else ranks_in(near[:1] if len(near) == 1 else [])
    is_tied = rank is not None or bool(near or is_of_that_time(log, first))
    is_sure = is_tied or not log.job.snapshot.has_endings
    device = "an NVSwitch" if first.kind == "nvidia.switch" else f"GPU {first.fields['bus']}"
    owner = f" of {name_ranks(ranks)}" * bool(ranks) + f" on {host}" * bool(host)
    recovery = next(filter(None, (each.fields.get("recovery") for each in reversed(alike))), "")
    is_passing = number(first, "xid") == _CONTAINED and recovery.lower() in _RECOVERS
    facts = [
        quote([first]),
        f"the driver's own advice: {recovery}" * (recovery.lower() not in _RECOVERS),
        "nothing shows when this was, or that the job used that GPU" * (not is_tied),
        *(subject_of([p], f"met it as `{ending_of(p).last_words[:100]}`") for p in near[:1]),
    ]
    advice = "keep off that host; have it rebooted or the GPU reset, and inspected if this recurs"
    nodes = log.job.places.nodes_of([host])
    fault = Fault(
        HARDWARE_FAULT,
        Verdict.FAILURE,
        Words(
            f"{device}{owner} {_what_broke(first)}", "run again" if is_passing else advice, facts
        ),
        ranks,
        certainty=Certainty.LIKELY if is_sure else Certainty.POSSIBLE,
        hosts=nodes,
        devices=[device.removeprefix("an ")],
        blame=Blame.HARDWARE,
        action=Action.RETRY if is_passing else None if is_sure else Action.INVESTIGATE,
        excludes=nodes if is_sure and not is_passing else (),
        events=alike,
    )
    from_outside(log, fault, lambda each: is_about_a_device(each) or not ending_of(each).last_words)


def _faulty_kernels(log: Log) -> None:
    own = (each for each in log["nvidia.xid"] if number(each, "xid") in _OF_THE_PROGRAM)
    events = [each for each in own if is_of_that_time(log, each) is not False]
    if not events or any(each.code is HARDWARE_FAULT for each in log.faults):
        return
    first, rank = events[0], _whose(log, events[0])[1]
    meaning = f"Xid {first.fields['xid']} is a fault in a program's own kernel, not a broken GPU"
    is_told = any(ending_of(p).is_explained and not is_victim(log.job, p) for p in _ended(log))
    if is_told or log.is_explained or log.job.was_searched_for or (rank is None and _ended(log)):
        log.note(f"{meaning}: {quote([first])}")
        return
    advice = "run again with CUDA_LAUNCH_BLOCKING=1, or under `compute-sanitizer`; keep the node"
    words, ranks = Words(meaning, advice, [quote([first])]), [rank] if rank is not None else []
    fault = Fault(LOGGED_ERROR, Verdict.FAILURE, words, ranks, blame=Blame.CODE, events=[first])
    from_outside(log, replace(fault, certainty=Certainty.LIKELY))


def _ended(log: Log) -> list[Process]:
    return [each for each in log.job.snapshot.processes if each.ending]


MESSAGES = Messages(rules=((Weight.MACHINE, _broken_devices), (Weight.SUSPICION, _faulty_kernels)))
