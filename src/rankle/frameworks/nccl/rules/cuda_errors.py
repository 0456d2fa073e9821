"""A kernel's fault. It belongs to the rank that raised first, at whichever call came next."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from msgspec import structs

from rankle.analysis.findings.fault import Fault, Standing
from rankle.analysis.job.index import Job
from rankle.analysis.rules.endings import ending_of, name_ending, ranks_in
from rankle.analysis.rules.failures import symptom_of
from rankle.analysis.rules.messages import Log, quote, ranks_behind, writers
from rankle.frameworks.nccl.rules.warnings import CUDA_ERROR
from rankle.frameworks.nccl.warnings import KERNEL_FAULT
from rankle.model.events import Event
from rankle.model.report import Blame, Certainty, Verdict
from rankle.model.snapshot import Process, Role
from rankle.model.wording import name_ranks

_KERNEL_FAULT = re.compile(rf"cuda.{{0,40}}?(?:{KERNEL_FAULT})", re.I)
_ASSERT = re.compile(r"device-side assert", re.I)
_OF_THE_GPU = re.compile(
    r"CUDA (?:error|failure)|CUBLAS_STATUS|CUDNN_STATUS|NCCL (?:\w+ )?error", re.I
)
_OWN_CAUSE = re.compile(r"out of memory|uncorrectable|\bECC\b", re.I)
"""These are where they seem to be, or the hardware's."""
_SURFACED = (
    "without CUDA_LAUNCH_BLOCKING=1, CUDA reports a kernel's fault at some later call, so the "
    "line or thread that raised is only where the error surfaced"
)
_BLOCKING = "CUDA_LAUNCH_BLOCKING=1 was set, so a Python line that raised is the one at fault"
_RERUN = "run again with CUDA_LAUNCH_BLOCKING=1, which raises at the line that launched the kernel"
_MEND = "check the indices and sizes given to that line; `compute-sanitizer` shows more"


def _events(job: Job, kind: str) -> list[Event]:
    found = (event for event in job.snapshot.events if event.kind == kind)
    return sorted(found, key=lambda event: (event.source, event.line))


def _sightings(job: Job) -> list[Event]:
    """NCCL may be the first to meet the error, and then says so in a warning."""
    warned = [e for e in _events(job, "nccl.warning") if _KERNEL_FAULT.search(e.text)]
    return sorted([*_events(job, "cuda.error"), *warned], key=lambda e: (e.source, e.line))


def _words(process: Process) -> str:
    """Python's thread and the watchdog's may each have met the error."""
    ending = ending_of(process)
    return f"{ending.last_words} {ending.raised.message if ending.raised else ''}".strip()


def _assertions(job: Job, ranks: set[int], source: str) -> list[Event]:
    """The kernel prints without PyTorch's prefix, so most often its line is nobody's."""
    events = _events(job, "cuda.assertion")
    return [e for e in events if e.rank in ranks or (e.rank is None and e.source == source)]


def _explanation(job: Job, ranks: set[int], source: str) -> tuple[list[str], str]:
    """The evidence and the advice."""
    is_set = any(p.settings.get("CUDA_LAUNCH_BLOCKING") == "1" for p in job.snapshot.processes)
    is_blocking = is_set or (
        _events(job, "cuda.blocking") and not _events(job, "cuda.not-blocking")
    )
    facts = [
        f"the kernel's own words: {event.text} ({event.source}:{event.line})"
        for event in _assertions(job, ranks, source)[:1]
    ]
    return [*facts, _BLOCKING if is_blocking else _SURFACED], _MEND if is_blocking else _RERUN


def _struck(job: Job, failed: list[Process]) -> list[Process]:
    """Those whose end tells of a kernel's fault. cuBLAS or NCCL may have put it in other words."""
    seen = ranks_behind([*_sightings(job), *_events(job, "cuda.assertion")])
    struck = [p for p in failed if _KERNEL_FAULT.search(_words(p))]
    known = set(map(id, struck))
    vague = [p for p in failed if id(p) not in known and _OF_THE_GPU.search(_words(p))]
    struck += [p for p in vague if p.rank in seen]
    if struck:
        return struck
    return [p for p in vague[:1] if _assertions(job, set(), p.source)]


def _earliest(job: Job, struck: list[Process]) -> list[Process]:
    """More than one only if nothing orders them: files and hosts' clocks are not compared.

    None if the rank that met the error first only logged it.
    """
    ranked = [each for each in struck if each.rank is not None]
    sightings = [event for event in _sightings(job) if event.rank is not None]
    if len({each.source for each in struck} | {e.source for e in sightings}) == 1 and sightings:
        told = [(at, each.rank) for each in ranked if (at := ending_of(each).at) is not None]
        _, rank = min([*told, (sightings[0].line, sightings[0].rank)], key=lambda each: each[0])
        # The runtime prints what a thread threw with no prefix. The watchdog's own line has one.
        unowned = [structs.replace(p, rank=rank) for p in struck if p.rank is None]
        return ([each for each in ranked if each.rank == rank] or unowned)[:1]
    # A peer's fault can give an illegal access or a failed launch, but never a failed assertion.
    struck = ranked or struck
    struck = [each for each in struck if _ASSERT.search(_words(each))] or struck
    firsts: dict[object, Process] = {}
    for each in sorted(struck, key=lambda each: ending_of(each).at or 0):
        firsts.setdefault(id(each) if ending_of(each).at is None else each.host, each)
    return list(firsts.values())


def _by_its_exception(process: Process) -> Process:
    """A watchdog that meets the error too may abort while Python shuts down."""
    ending = ending_of(process)
    if ending.raised and ending.crash:
        return structs.replace(process, ending=structs.replace(ending, crash=None))
    return process


def name_failures(job: Job, groups: list[list[Process]], victims: Sequence[Process]) -> list[Fault]:
    failed = [process for group in groups for process in group]
    if any(_OWN_CAUSE.search(_words(p)) for p in groups[0]) or not (struck := _struck(job, failed)):
        return []
    origins, seen = _earliest(job, struck), ranks_behind(_sightings(job))
    culprits, fallen = ranks_in(origins), set(map(id, struck))

    def follows(process: Process) -> bool:
        words = _words(process)
        is_alike = _OF_THE_GPU.search(words) if words else process.rank in seen
        return id(process) in fallen or bool(is_alike and not _OWN_CAUSE.search(words))

    apart = list(filter(None, ([p for p in group if not follows(p)] for group in groups)))
    before = list(takewhile(lambda group: not any(map(follows, group)), groups))
    later = [p for p in failed if follows(p) and p.rank is not None and p.rank not in culprits]
    if origins:
        own = _of_the_first(job, origins, later, victims)
    else:
        own = replace(name_ending(job, struck, victims), culprits=(), standing=Standing.VICTIM)
    faults = [name_ending(job, group, []) for group in apart]
    return [*faults[: len(before)], own, *faults[len(before) :]]


def _of_the_first(
    job: Job, origins: list[Process], later: list[Process], victims: Sequence[Process]
) -> Fault:
    alike = ranks_in([each for each in later if _ASSERT.search(_words(each))])
    following = [*(each for each in later if each.rank not in alike), *victims]
    facts, advice = _explanation(job, ranks_in(origins), origins[0].source)
    if alike:
        facts.append(f"an assertion failed on {name_ranks(alike)} too, so suspect what they share")
    if len(origins) > 1:
        facts.append("nothing here shows which of them raised first")
    fault = name_ending(job, list(map(_by_its_exception, origins)), following)
    blame = _blame_for(_words(origins[0]))
    if blame is Blame.UNKNOWN and not _assertions(job, ranks_in(origins), origins[0].source):
        advice = (
            f"look for an Xid in `dmesg` on that host, for a broken GPU does this too; {advice}"
        )
    else:
        blame = Blame.CODE
    return replace(fault.worded(help=advice, before=facts), blame=blame)


def _blame_for(words: str) -> Blame:
    is_vague = re.search(
        r"unspecified launch failure|peer gpu memory|launch timed out", words, re.I
    )
    return Blame.UNKNOWN if is_vague else Blame.CODE


def logged(log: Log) -> None:
    """For when only a line of the first rank tells of it, and its end does not."""
    ended = [p for p in log.job.snapshot.processes if p.ending and p.role is not Role.LAUNCHER]
    events, struck = _sightings(log.job), _struck(log.job, ended)
    if log["cuda.assertion"] and not (events or struck):
        events = log["cuda.assertion"]
        if any(_words(each) and not symptom_of(each) for each in ended):
            return
    elif not (events and (log["cuda.error"] or struck)):
        return
    if _earliest(log.job, struck) if struck else any(_OWN_CAUSE.search(_words(p)) for p in ended):
        return
    ranked = [event for event in events if event.rank is not None] or events
    firsts = list({event.source: event for event in reversed(ranked)}.values())
    facts, advice = _explanation(log.job, ranks_behind(firsts), firsts[0].source)
    log.find(
        Verdict.FAILURE,
        log.standing(events),
        CUDA_ERROR,
        f"a kernel of {writers(firsts)} failed with `{firsts[0].text[:160]}`",
        certainty=Certainty.LIKELY,
        evidence=[quote(firsts), *facts],
        help=advice,
        culprits=ranks_behind(firsts),
        blame=_blame_for(firsts[0].text),
    )
