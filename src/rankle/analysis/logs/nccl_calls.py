"""NCCL's lines for each communicator that it sets up and each collective that it queues."""

from collections import defaultdict
from collections.abc import Iterator

from rankle.analysis.logs.camps import disagreement
from rankle.analysis.logs.log import Log, number, ranks_of, writers
from rankle.analysis.reading import Standing
from rankle.knowledge.nccl import DATA_TYPES
from rankle.model.clues import Clue
from rankle.model.report import Certainty, Verdict

_Stream = tuple[str, str, str | None]


def _stream(clue: Clue) -> _Stream:
    return clue.source, clue.writer, clue.fields.get("comm")


def _communicators(log: Log) -> Iterator[list[Clue]]:
    """Each member's count of calls, for the communicators whose members can be told."""
    alike: dict[tuple[str | None, int | None], list[Clue]] = defaultdict(list)
    for clue in log["nccl.issued"]:
        alike[clue.fields.get("id"), number(clue, "size")].append(clue)
    everyone = {clue.writer for clue in log["nccl.issued"]}
    for (identity, size), clues in alike.items():
        is_one_each = len({clue.writer for clue in clues}) == len(clues) > 1
        if is_one_each and (identity or size == len(clues) == len(everyone)):
            yield clues


def mismatched_calls(log: Log) -> None:
    calls: dict[_Stream, dict[int, Clue]] = defaultdict(dict)
    for clue in log["nccl.call"]:
        calls[_stream(clue)][number(clue, "index") or 0] = clue
    for counts in _communicators(log):
        streams = [calls[_stream(clue)] for clue in counts]
        is_whole = all(1 in stream for stream in streams)
        for index in sorted(set(streams[0]).intersection(*streams)):
            row = [stream[index] for stream in streams]
            steps = {clue.fields.get("step") for clue in row}
            # A line that was lost from the log would shift one rank's calls against the rest.
            if len(steps) > 1 or (steps == {"0"} and not is_whole):
                break
            if _compare(log, index, row):
                return


def _compare(log: Log, index: int, row: list[Clue]) -> bool:
    is_ranked = all(clue.rank is not None for clue in row)
    by_member = {(clue.rank or 0) if is_ranked else n: clue for n, clue in enumerate(row)}
    if not (found := disagreement({member: _call(clue) for member, clue in by_member.items()})):
        return False
    headline, culprits, everyone, caveat = found.judge({member: member for member in by_member})
    sides = [
        f"{writers([by_member[member] for member in camp])} logged {found.aspect} {value}"
        for value, camp in found.camps.items()
    ]
    if not is_ranked:
        headline = f"ranks disagree on the {found.aspect} of a collective: {'; '.join(sides[:3])}"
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
            caveat,
        ],
        help=found.help,
        culprits=culprits if is_ranked else (),
        waiting=everyone if is_ranked else (),
    )
    return True


def _call(clue: Clue) -> dict[str, str | None]:
    code = number(clue, "dtype") or 0
    operation = clue.fields.get("operation")
    return {
        "operation": operation,
        "size": clue.fields.get("elements"),
        "dtype": DATA_TYPES[code] if 0 <= code < len(DATA_TYPES) else f"type {code}",
        "root": clue.fields.get("root") if operation in ("Broadcast", "Reduce") else None,
    }


def uneven_calls(log: Log) -> None:
    """The log of a running job ends unevenly too, so this is only a lead."""
    for counts in _communicators(log):
        issued = [number(clue, "issued") or 0 for clue in counts]
        low, high = min(issued), max(issued)
        if low < high:
            behind = [clue for clue in counts if number(clue, "issued") == low]
            log.note(
                f"NCCL logged {low} collectives from {writers(behind)} and up to {high} from the "
                "others; if the job had hung when the log ends, look there first"
            )
            return


def unfinished_init(log: Log) -> None:
    if log.is_explained:
        return
    done = {clue.fields.get("id") for clue in log["nccl.init-complete"]}
    begun: dict[str | None, list[Clue]] = defaultdict(list)
    for clue in log["nccl.init-start"]:
        if "id" in clue.fields and clue.fields["id"] not in done:
            begun[clue.fields["id"]].append(clue)
    if not (clues := next(iter(begun.values()), None)):
        return
    size, came = number(clues[0], "size") or 0, len({each.fields.get("member") for each in clues})
    advice = (
        "if this is every host's log, the other ranks never made the call: take their stacks"
        if came < size
        else "set NCCL_SOCKET_IFNAME to an interface that all hosts can reach, and check firewalls"
    )
    log.find(
        Verdict.INCONCLUSIVE,
        Standing.LEAD,
        "init-unfinished",
        f"{came} of {size} ranks began to set up an NCCL communicator, and none finished",
        certainty=Certainty.POSSIBLE,
        evidence=[f"{writers(clues)} logged `Init START` and no `Init COMPLETE`"],
        help=advice,
        waiting=ranks_of(clues),
    )
    log.gap("the ranks' stacks", "the log only ends", "run `rankle attach PID` while it hangs")
