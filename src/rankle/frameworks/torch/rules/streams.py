"""How far each rank's GPU has got in a group's collectives, from the watchdog's lines."""

from rankle.analysis.rules.devices import DEVICE_BEHIND, LOOK_AT_THE_GPU, WHERE_IT_LIES
from rankle.analysis.rules.messages import Log, number, writers
from rankle.frameworks.torch.rules.waiters import ASSUMED, GroupLines, counter, silent_ranks
from rankle.model.events import Event
from rankle.model.report import Certainty, Verdict
from rankle.model.snapshot import DEFAULT_GROUP
from rankle.model.wording import name_ranks


def _by_member(events: list[Event]) -> dict[int, Event]:
    """Each one's first, since an abort lets the kernels that were stuck end."""
    return {n: event for event in reversed(events) if (n := number(event, "member")) is not None}


def _finished(lines: GroupLines, statuses: dict[int, Event]) -> dict[int, int]:
    """How many collectives each member has finished; nothing if a count may be of sends.

    A time-out's number is a collective's. Another rank's count has to fit one of those.
    """
    stuck = _by_member([event for event in lines.timeouts if "sequence" in event.fields])
    calls = {n: counter(event, "sequence") for n, event in stuck.items()}
    fitting = {call - back for call in calls.values() for back in (0, 1, 2)}
    done = {n: calls[n] - 1 if n in calls else counter(e, "completed") for n, e in statuses.items()}
    return done if calls.keys() <= done.keys() and fitting.issuperset(done.values()) else {}


def _not_started(statuses: dict[int, Event], call: int) -> set[int]:
    """Starts are seen only with TORCH_NCCL_ENABLE_TIMING=1. Otherwise all ranks print -1."""
    started = {n: counter(e, "started") for n, e in statuses.items() if "started" in e.fields}
    if len(started) < len(statuses) or set(started.values()) != {call - 1, call}:
        return set()
    return {member for member, last in started.items() if last < call}


def device_behind(log: Log, lines: GroupLines, found: list[GroupLines]) -> bool:
    statuses = _by_member(lines.statuses)
    everyone = lines.ranks(lines.statuses)
    # A status is printed after an error too, and then the count stands where the error struck.
    if lines.has_pairs or not log["torch.timeout"] or not (done := _finished(lines, statuses)):
        return False
    if max(statuses) >= len(statuses) or (
        lines.name == DEFAULT_GROUP and silent_ranks(log, everyone)
    ):
        return False
    call = min(done.values()) + 1
    if any(counter(status, "enqueued") < call for status in statuses.values()):
        return False
    behind, verb = {member for member, count in done.items() if count < call}, "finished"
    is_level = len(behind) == len(done)
    if is_level:
        behind, verb = _not_started(statuses, call), "started"
    late = [statuses[member] for member in sorted(behind)]
    culprits = lines.ranks(late)
    # A kernel that has not started may be queued behind another group's, and so be a waiter's.
    elsewhere = {rank for each in found if each is not lines for rank in each.ranks(each.timeouts)}
    if not 0 < 2 * len(behind) < len(done) or (is_level and culprits & elsewhere):
        return False
    who = name_ranks(culprits) if culprits else writers(late)
    gpu = f"the GPU of {who} has" if len(late) == 1 else f"the GPUs of {who} have"
    is_sized = lines.name == DEFAULT_GROUP and log.world_size
    log.find(
        Verdict.STALL,
        log.standing(lines.timeouts),
        DEVICE_BEHIND,
        f"{gpu} not {verb} collective {call} of its group, which the other ranks have {verb}",
        certainty=Certainty.LIKELY,
        evidence=[
            f"all {len(done)} ranks had issued it, by the watchdog's lines "
            f"({late[0].source}:{late[0].line})",
            WHERE_IT_LIES,
            "" if is_sized else "the group is taken to have no ranks but those that printed",
            ASSUMED * lines.is_assumed,
        ],
        help=LOOK_AT_THE_GPU,
        culprits=culprits,
        waiting=everyone,
    )
    return True
