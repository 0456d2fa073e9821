"""Reports of NCCL's RAS. Its ranks are global only in a communicator of all the job's GPUs."""

from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Standing
from rankle.analysis.grouping import grouped
from rankle.analysis.rules.failures import PEER_LOST
from rankle.analysis.rules.messages import RANK_BEHIND, Log, members, number
from rankle.frameworks.nccl.rules.warnings import CUDA_ERROR, NCCL_ERROR
from rankle.frameworks.nccl.warnings import RESULTS
from rankle.model.events import Event
from rankle.model.report import Certainty, Verdict
from rankle.model.wording import listed, name_ranks, ranks_do

RANK_UNRESPONSIVE = Code(
    "rank-unresponsive",
    Section.LATE,
    "NCCL's RAS gets no answer from a process.",
    "See whether the process exists, and read `dmesg` on its host.",
)

_CUDA, _SYSTEM, _REMOTE = 1, 2, 6


def _is_world(event: Event) -> bool:
    return "size" in event.fields and event.fields["size"] == event.fields.get("gpus")


def _ranks(events: list[Event]) -> set[int]:
    return {r for e in events if _is_world(e) and (r := number(e, "member")) is not None}


def _reported(events: list[Event]) -> str:
    first = events[0]
    who = f"{first.fields.get('reporters')} of a communicator's ranks"
    if ranks := _ranks(events):
        who = name_ranks(ranks)
    error = RESULTS.get(number(first, "result") or 0, "Unexpected error")
    return f"{who} reported `{error}` to NCCL's RAS"


def errors(log: Log) -> None:
    """A lost peer always gives a remote error, and may give a system error, so those come last."""
    by_result = grouped((number(event, "result"), event) for event in log["ras.error"])
    order = sorted(
        by_result, key=lambda each: (each == _REMOTE, each not in RESULTS, each == _SYSTEM)
    )
    if log.is_explained:
        for result in order:
            log.note(f"probably a consequence: {_reported(by_result[result])}")
        return
    if not order:
        return
    result, events = order[0], by_result[order[0]]
    is_remote, is_setup = result == _REMOTE, events[0].fields.get("stage") == "initialization"
    are_few = all(2 * (number(e, "reporters") or 0) <= (number(e, "size") or 0) for e in events)
    is_own = are_few and result in RESULTS and not is_remote
    named = list(dict.fromkeys(e.fields["process"] for e in events if "process" in e.fields))
    log.find(
        Verdict.FAILURE,
        Standing.SYMPTOM if is_remote else log.standing([*events, *log["torch.timeout"]]),
        PEER_LOST if is_remote else CUDA_ERROR if result == _CUDA else NCCL_ERROR,
        _reported(events) + ", while a communicator was being set up" * is_setup,
        certainty=Certainty.LIKELY if is_own else Certainty.POSSIBLE,
        evidence=[
            f"the report names {listed(named)}" if named else "",
            "whoever reports this is a victim: a peer ended, or the link to it failed" * is_remote,
            "a peer that has ended can also cause this error" * (result == _SYSTEM),
            *(f"probably a consequence: {_reported(by_result[each])}" for each in order[1:]),
        ],
        help="find the first error or exit in the logs of the other ranks"
        if is_remote
        else "find that process's first warning (NCCL_DEBUG=WARN), and read `dmesg` on its host",
        culprits=_ranks(events) if is_own else (),
        waiting=_ranks(log["ras.error"]),
    )


def silent_processes(log: Log) -> None:
    if not (events := log["ras.silent"]):
        return
    is_dead = any("dead" in event.fields for event in events)
    ranks = _ranks(events)
    named = list(dict.fromkeys(e.fields["process"] for e in events if "process" in e.fields))
    named = [name[:1].lower() + name[1:] for name in named]
    phrase = "is considered dead by NCCL's RAS" if is_dead else "does not answer NCCL's RAS"
    one = named[0] if len(named) == 1 else "a process of the job"
    log.find(
        Verdict.DEADLOCK if is_dead else Verdict.STALL,
        log.standing(log["torch.timeout"]),
        RANK_UNRESPONSIVE,
        ranks_do(ranks, phrase) if ranks else f"{one} {phrase}",
        certainty=Certainty.LIKELY,
        evidence=[
            f"the report names {listed(named)}" if named else "",
            "RAS has its own thread, so the process is gone, stopped or cut off, not just busy",
        ],
        help="on that host, see whether the process exists (`ps -o stat -p PID`), and read `dmesg`",
        culprits=ranks,
    )


def lagging_ranks(log: Log) -> None:
    """One report of unequal counts is normal. Only a second with the same counts shows a hang."""
    counts = log["ras.counts"]
    history = grouped(((e.fields.get("comm"), e.fields.get("operation")), e) for e in counts)
    if not history:
        if log["ras.report"] and not (log["ras.silent"] or log["ras.error"]):
            log.note("NCCL's RAS shows no unequal counts; that does not rule out a hang")
        return

    def repeats(events: list[Event]) -> int:
        return sum(event.count for event in events if event.fields == events[-1].fields)

    events = max(history.values(), key=lambda each: (repeats(each) > 1, _is_world(each[-1])))
    last, is_stuck = events[-1], repeats(events) > 1
    size, count = number(last, "size") or 0, number(last, "behind") or 0
    behind = members(last) if _is_world(last) and 2 * count <= size else []
    phrase = (
        f"has launched {last.fields.get('low')} {last.fields.get('operation') or 'collective'} "
        f"operations, and others up to {last.fields.get('high')}"
    )
    subject = f"{count} of {size} ranks {'has' if count == 1 else 'have'}"
    headline = ranks_do(behind, phrase) if behind else phrase.replace("has", subject, 1)
    if is_stuck:
        log.find(
            Verdict.STALL,
            log.standing(log["torch.timeout"]),
            RANK_BEHIND,
            headline,
            certainty=Certainty.LIKELY,
            evidence=[
                "two reports of NCCL's RAS give the same counts",
                "" if behind else "the ranks that RAS lists are the few, and may be those ahead",
            ],
            help="take the stacks of the ranks that are behind, with `rankle attach` on their host",
            culprits=behind,
        )
    elif len(events) > 1:
        log.note(
            "the counts in NCCL's RAS reports differ between ranks, but they were still moving"
        )
    else:
        log.find(
            Verdict.INCONCLUSIVE,
            Standing.LEAD,
            RANK_BEHIND,
            f"at one moment, {headline}",
            certainty=Certainty.POSSIBLE,
            evidence=["one such report is normal in a running job"],
            help="save a second `ncclras -v` report a minute later, and explain both",
        )
        log.gap("a second RAS report", "one cannot show a hang", "run `ncclras -v` again")
