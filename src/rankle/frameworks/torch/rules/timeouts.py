"""Time-outs. The rank that prints one is a waiter, unless it alone made the call."""

import re
from collections import defaultdict

from rankle.analysis.operations.matcher import compare
from rankle.analysis.operations.table import Agreed, Operation
from rankle.analysis.rules.failures import TIMED_OUT
from rankle.analysis.rules.logged_mismatches import disagreement
from rankle.analysis.rules.messages import (
    RANK_BEHIND,
    Log,
    members,
    number,
    quote,
    writers,
)
from rankle.analysis.rules.mismatches import COLLECTIVE_MISMATCH
from rankle.analysis.rules.sinks import RANK_BUSY
from rankle.frameworks.torch.rules.streams import device_behind
from rankle.frameworks.torch.rules.waiters import (
    ASSUMED,
    NOT_IN_STEP,
    GroupLines,
    counter,
    groups,
    silent_ranks,
)
from rankle.model.events import Event
from rankle.model.report import Certainty, Verdict
from rankle.model.snapshot import DEFAULT_GROUP
from rankle.model.wording import duration, name_ranks, ranks_do

_SAME_SIZE = ("ALLREDUCE", "BROADCAST", "REDUCE", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
_PREPARATION = re.compile(r"\bmap\b|tokeniz|filter|download|generating|preprocess|shards", re.I)
_RECORD = (
    "run again with TORCH_FR_BUFFER_SIZE=2000 TORCH_NCCL_TRACE_BUFFER_SIZE=2000 "
    "TORCH_NCCL_DUMP_ON_TIMEOUT=1 and explain the dumps, or use `rankle attach` during the hang"
)
LOOK_THERE = "see what held that rank up: its last output, or `rankle attach` during the hang"


def watchdog(log: Log) -> None:
    found = groups(log)
    if log.is_explained:
        if found:
            log.note(f"the watchdog's time-outs are a consequence: {_who(found[0])} only waited")
        return
    for rule in (_mismatch, device_behind, _never_entered, still_working):
        if any(rule(log, lines, found) for lines in found if lines.is_one_group):
            return
    if found:
        _nobody_named(log, found)
    elif log["torch.desync.absent"]:
        _never_entered(log, GroupLines(DEFAULT_GROUP, is_assumed=True), [])
    elif statuses := log["torch.status"]:
        who = writers(statuses)
        log.note(f"{who} gave only the state of a queue, after another rank's time-out")


def _who(lines: GroupLines) -> str:
    ranks = lines.ranks(lines.timeouts)
    numbers = {each for event in lines.timeouts if (each := number(event, "member")) is not None}
    if numbers and not ranks:
        return f"{name_ranks(numbers)} of some process group"
    return name_ranks(ranks) if ranks else writers(lines.timeouts)


def _is_barrier(event: Event) -> bool:
    call = event.fields.get("operation", "").upper(), event.fields.get("elements")
    return call == ("ALLREDUCE", "1") or call[0] == "BARRIER"


def _call(event: Event) -> str:
    name = event.fields.get("operation", "a collective")
    if _is_barrier(event) and name.upper() != "BARRIER":
        return f"a barrier (an {name} of one element)"
    return name


def timed_out(lines: GroupLines) -> str:
    first = lines.timeouts[0]
    limit, sequence = number(first, "limit"), first.fields.get("sequence")
    calls = {(c.fields.get("sequence"), c.fields.get("operation")) for c in lines.timeouts}
    if len({call for call in calls if all(call)}) > 1:
        return f"{_who(lines)} timed out, not all in the same collective"
    after = f" after {duration(limit / 1000)}" if limit else ""
    which = f", call {sequence} of the group" if sequence else ""
    return f"{_who(lines)} timed out{after} in {_call(first)}{which}"


def _mismatch(log: Log, lines: GroupLines, found: list[GroupLines]) -> bool:
    by_sequence: dict[int, dict[int, Operation]] = defaultdict(dict)
    world = {}
    for event in lines.timeouts:
        member, sequence = number(event, "member"), number(event, "sequence")
        name = event.fields.get("operation", "").upper()
        if member is not None and sequence is not None and name and name not in NOT_IN_STEP:
            size = event.fields.get("elements") if name in _SAME_SIZE else None
            by_sequence[sequence][member] = Operation(name, agreed=Agreed(size=size or None))
            if (rank := lines.rank(event)) is not None:
                world[member] = rank
    for sequence, calls in sorted(by_sequence.items()):
        if mismatch := compare(dict(sorted(calls.items()))):
            differing = disagreement(mismatch, world)
            barrier = "an ALLREDUCE of one element is usually a barrier"
            log.find(
                Verdict.DEADLOCK,
                log.standing(lines.timeouts),
                differing.code,
                differing.headline,
                certainty=Certainty.LIKELY if lines.is_assumed else Certainty.PROVEN,
                evidence=[
                    f"they all timed out in call {sequence} of their group",
                    barrier * any(map(_is_barrier, lines.timeouts)),
                    differing.caveat,
                    ASSUMED * lines.is_assumed,
                ],
                help=differing.help,
                culprits=differing.culprits,
                waiting=differing.everyone,
            )
            return True
    return False


def _by_count(lines: GroupLines) -> tuple[list[Event], list[Event], list[Event]]:
    """The statuses of ranks just before the awaited call, inside it, and with a doubtful count.

    After a send or a receive, the counters hold its number instead. The waiters have finished the
    collective before theirs, so a count is taken for one of collectives only if it fits that.
    """
    awaited = min(filter(None, (number(c, "sequence") for c in lines.timeouts)), default=0)
    low = [c for c in lines.statuses if counter(c, "enqueued") < awaited]
    waiters = lines.ranks(lines.timeouts)
    others = [c for c in low if lines.rank(c) not in waiters]
    # If a waiter's own count is too low, this group's counters are not to be believed.
    if len(others) < len(low):
        return [], [], others
    short = [c for c in low if counter(c, "completed") <= counter(c, "enqueued") == awaited - 1]
    inside = [
        c for c in lines.statuses if counter(c, "enqueued") > counter(c, "completed") == awaited - 1
    ]
    fitting = set(map(id, short))
    return short, inside, [c for c in low if id(c) not in fitting]


def _never_entered(log: Log, lines: GroupLines, found: list[GroupLines]) -> bool:
    """A rank's own count, or the desync report, shows that it did not issue the awaited call."""
    if lines.has_pairs:
        return False
    short, inside, _ = _by_count(lines)
    entered, behind = lines.ranks([*lines.timeouts, *inside]), lines.ranks(short)
    facts = [f"{writers(short)} had enqueued only {e.fields.get('enqueued')}" for e in short[:1]]
    if lines.is_world and len(found) <= 1 and (reports := log["torch.desync.absent"]):
        behind |= set(members(reports[0]))
        facts.append(f"PyTorch's desync report says `{reports[0].text[:160]}`")
    if not behind:
        return False
    # A rank that has timed out in another group is a waiter there.
    elsewhere = {rank for other in found for rank in other.ranks(other.timeouts)}
    entered -= behind
    if not (behind := behind - elsewhere):
        return False
    call = _call(lines.timeouts[0]) if lines.timeouts else "a collective"
    facts = [timed_out(lines) if lines.timeouts else "", *facts, ASSUMED * lines.is_assumed]
    if 0 < len(entered) < len(behind):
        is_everyone = lines.is_world and not silent_ranks(log, behind | entered)
        log.find(
            Verdict.DEADLOCK if is_everyone else Verdict.STALL,
            log.standing(lines.timeouts),
            COLLECTIVE_MISMATCH if is_everyone else RANK_BEHIND,
            f"only {name_ranks(entered)} entered {call}; {name_ranks(behind)} never did",
            certainty=Certainty.LIKELY if is_everyone else Certainty.POSSIBLE,
            evidence=[*facts, "either the few made an extra call, or all the others were held up"],
            help="look for a collective under a condition, such as a save or a metric on one rank",
            culprits=entered if is_everyone else (),
            waiting=() if is_everyone else entered,
        )
        return True
    log.find(
        Verdict.STALL,
        log.standing(lines.timeouts),
        RANK_BEHIND,
        ranks_do(behind, f"has not entered {call}, in which other ranks timed out"),
        certainty=Certainty.LIKELY,
        evidence=[*facts, "it was slow, took another path, or was blocked inside that very call"],
        help=LOOK_THERE,
        culprits=behind,
        waiting=entered,
    )
    return True


def _bar_of_the_wait(log: Log, timeout: Event, waiting: set[int]) -> Event | None:
    """A bar that froze when the hang began is still the last line, so its clock has to fit."""
    limit = (number(timeout, "limit") or 0) / 1000
    for bar in log["progress.bar"]:
        elapsed = number(bar, "elapsed") or 0
        prepares = _is_barrier(timeout) and _PREPARATION.search(bar.fields.get("title", ""))
        fits = 0.9 * limit <= elapsed <= 1.05 * limit or (prepares and elapsed >= limit / 4)
        if limit and fits and bar.rank not in waiting and bar.fields.get("percent") != "100":
            return bar
    return None


def still_working(log: Log, lines: GroupLines, found: list[GroupLines]) -> bool:
    waiting = lines.ranks(lines.timeouts)
    sequences = {event.fields.get("sequence") for event in lines.timeouts} - {None}
    if not (lines.is_world and waiting) or len(found) > 1 or len(sequences) > 1:
        return False
    if not (bar := _bar_of_the_wait(log, lines.timeouts[0], waiting)):
        return False
    silent = silent_ranks(log, waiting)
    busy = {bar.rank} if bar.rank is not None else silent
    # An unlabelled bar is, by custom, rank 0's.
    if log["ray.folded"] or not silent or (bar.rank is None and busy != {0}):
        busy = set()
    if not silent and log.world_size:
        return False
    late = ranks_do(busy, "was still working") if busy else "some rank was still working"
    title, elapsed = bar.fields.get("title") or "a progress bar", number(bar, "elapsed") or 0
    guess = f"{name_ranks(busy)} printed no time-out, so the bar is taken to be its (inferred)"
    log.find(
        Verdict.STALL,
        log.standing(lines.timeouts),
        RANK_BUSY,
        f"{late} when {_who(lines)} timed out waiting for it in {_call(lines.timeouts[0])}",
        certainty=Certainty.LIKELY if busy else Certainty.POSSIBLE,
        evidence=[
            timed_out(lines),
            f"`{title}` was at {bar.fields.get('percent')}% after {duration(elapsed)}",
            guess if busy and bar.rank is None else "",
            "the error names NCCL and the ranks that waited; neither is at fault",
            ASSUMED * lines.is_assumed,
        ],
        help="do that work before the job or share it between the ranks, or raise `timeout` in "
        "`init_process_group`",
        culprits=busy,
        waiting=waiting,
    )
    return True


def _nobody_named(log: Log, found: list[GroupLines]) -> None:
    lines, first = found[0], found[0].timeouts[0]
    waiting = {rank for each in found for rank in each.ranks(each.timeouts)}
    facts = [quote([first]), *(f"in another group, {timed_out(each)}" for each in found[1:4])]
    advice, silent = _RECORD, silent_ranks(log, waiting)
    if not lines.is_world:
        facts.append("`[Rank N]` counts within a process group, and is not the global rank")
    elif log["ray.folded"]:
        facts.append("Ray has folded lines, so a rank that seems silent may not be")
    elif silent and len(silent) < len(waiting):
        facts.append(
            f"no time-out from {name_ranks(silent)} is here: look there first, though a launcher "
            "may end a rank before it prints one"
        )
    elif not silent and log.world_size:
        facts.append("every rank timed out, so none is absent: suspect the links between them")
        if (number(first, "sequence") or 0) <= 2:
            advice = (
                "try NCCL_P2P_DISABLE=1: if that cures it, turn off PCIe ACS or the IOMMU; across "
                "hosts, check NCCL_SOCKET_IFNAME and try NCCL_IB_DISABLE=1"
            )
    if doubtful := _by_count(lines)[2]:
        facts.append(
            f"{writers(doubtful)} gave a lower count of enqueued work, which may be that of "
            "sends and receives; if the job makes none, look there first"
        )
    if len(waiting) == 1 and _is_barrier(first):
        facts.append("if no other rank timed out, this one may have made a call that they skip")
    facts.append("a rank that times out is usually waiting for another, which this does not name")
    log.find(
        Verdict.FAILURE,
        log.standing(event for each in found for event in each.timeouts),
        TIMED_OUT,
        timed_out(lines),
        certainty=Certainty.POSSIBLE,
        evidence=[*facts, ASSUMED * (lines.is_assumed and lines.is_world)],
        help=advice,
        waiting=waiting,
    )
    log.gap("what the other ranks were doing", "a time-out shows only who waited", "add their logs")
