"""NCCL's lines for each communicator that it sets up and each collective that it queues."""

from collections import defaultdict
from collections.abc import Iterator

from rankle.analysis.findings.codes import Code, Section, Trait
from rankle.analysis.findings.fault import Standing
from rankle.analysis.grouping import grouped
from rankle.analysis.operations.matcher import compare
from rankle.analysis.operations.table import Agreed, Operation
from rankle.analysis.rules.logged_mismatches import disagreement, value_of
from rankle.analysis.rules.messages import Log, number, ranks_behind, writers
from rankle.frameworks.nccl import DATA_TYPES
from rankle.model.events import Event
from rankle.model.report import Certainty, Verdict

INIT_UNFINISHED = Code(
    "init-unfinished",
    Section.LATE,
    "Ranks began to set up an NCCL communicator, and none finished.",
    "Take the stacks of the ranks that did not begin.",
    "The log may simply end there.",
    traits=Trait.UNEXPLAINED_HANG,
)

_Lane = tuple[str, str, str | None]


def _lane(event: Event) -> _Lane:
    return event.source, event.writer, event.fields.get("comm")


def _communicators(log: Log) -> Iterator[list[Event]]:
    """Each member's count of calls, for the communicators whose members can be told."""
    alike = grouped(((e.fields.get("id"), number(e, "size")), e) for e in log["nccl.issued"])
    everyone = {event.writer for event in log["nccl.issued"]}
    for (identity, size), events in alike.items():
        is_one_each = len({event.writer for event in events}) == len(events) > 1
        if is_one_each and (identity or size == len(events) == len(everyone)):
            yield events


def mismatched_calls(log: Log) -> None:
    calls: dict[_Lane, dict[int, Event]] = defaultdict(dict)
    for event in log["nccl.call"]:
        calls[_lane(event)][number(event, "index") or 0] = event
    for counts in _communicators(log):
        lanes = [calls[_lane(event)] for event in counts]
        is_whole = all(1 in lane for lane in lanes)
        for index in sorted(set(lanes[0]).intersection(*lanes)):
            row = [lane[index] for lane in lanes]
            steps = {event.fields.get("step") for event in row}
            # A line that was lost from the log would shift one rank's calls against the rest.
            # opCount is each rank's own: its sends raise it, and calls with no proxy work do not.
            is_in_step = len(steps) == 1 or all("unbroken" in event.fields for event in row)
            if not is_in_step or ("0" in steps and not is_whole):
                break
            if _compare(log, index, row):
                return


def _compare(log: Log, index: int, row: list[Event]) -> bool:
    is_ranked = all(event.rank is not None for event in row)
    by_member = {(event.rank or 0) if is_ranked else n: event for n, event in enumerate(row)}
    if not (mismatch := compare({n: _call(by_member[n]) for n in sorted(by_member)})):
        return False
    found = disagreement(mismatch, {member: member for member in by_member})
    aspect, headline = mismatch.aspect.value, found.headline
    sides = [
        f"{writers([by_member[member] for member in side.ranks])} logged {aspect} "
        f"{value_of(mismatch, side)}"
        for side in mismatch.sides
    ]
    if not is_ranked:
        headline = f"ranks disagree on the {aspect} of a collective: {'; '.join(sides[:3])}"
    log.find(
        Verdict.DEADLOCK,
        log.standing([*row, *log["torch.timeout"]]),
        found.code,
        headline,
        certainty=Certainty.LIKELY,
        evidence=[
            f"it is collective {index} of the communicator, counting NCCL's lines "
            f"({row[0].source}:{row[0].line})",
            *sides[:4],
            found.caveat,
        ],
        help=found.help,
        culprits=found.culprits if is_ranked else (),
        waiting=found.everyone if is_ranked else (),
    )
    return True


def _call(event: Event) -> Operation:
    code, name = number(event, "dtype") or 0, event.fields.get("operation", "")
    dtype = DATA_TYPES[code] if 0 <= code < len(DATA_TYPES) else f"type {code}"
    root = event.fields.get("root") if name in ("Broadcast", "Reduce") else None
    return Operation(name, agreed=Agreed(dtype=dtype, size=event.fields.get("elements"), root=root))


def uneven_calls(log: Log) -> None:
    """The log of a running job ends unevenly too, so this is only a lead."""
    for counts in _communicators(log):
        issued = [number(event, "issued") or 0 for event in counts]
        low, high = min(issued), max(issued)
        if low < high:
            behind = [event for event in counts if number(event, "issued") == low]
            log.note(
                f"NCCL logged {low} collectives from {writers(behind)} and up to {high} from the "
                "others; if the job had hung when the log ends, look there first"
            )
            return


def unfinished_init(log: Log) -> None:
    if log.is_explained:
        return
    done = {event.fields.get("id") for event in log["nccl.init-complete"]}
    begun = grouped((e.fields["id"], e) for e in log["nccl.init-start"] if "id" in e.fields)
    if not (events := next((each for name, each in begun.items() if name not in done), None)):
        return
    size, came = number(events[0], "size") or 0, len({each.fields.get("member") for each in events})
    advice = (
        "if this is every host's log, the other ranks never made the call: take their stacks"
        if came < size
        else "set NCCL_SOCKET_IFNAME to an interface that all hosts can reach, and check firewalls"
    )
    log.find(
        Verdict.INCONCLUSIVE,
        Standing.LEAD,
        INIT_UNFINISHED,
        f"{came} of {size} ranks began to set up an NCCL communicator, and none finished",
        certainty=Certainty.POSSIBLE,
        evidence=[f"{writers(events)} logged `Init START` and no `Init COMPLETE`"],
        help=advice,
        waiting=ranks_behind(events),
    )
    log.gap("the ranks' stacks", "the log only ends", "run `rankle attach PID` while it hangs")
