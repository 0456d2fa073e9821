"""Mismatches that PyTorch's fingerprints have caught."""

from rankle.analysis.findings.fault import Standing
from rankle.analysis.operations.matcher import Aspect, compare
from rankle.analysis.operations.table import Agreed, Operation
from rankle.analysis.rules.logged_mismatches import disagreement
from rankle.analysis.rules.messages import Log, number, ranks_behind
from rankle.analysis.rules.mismatches import COLLECTIVE_MISMATCH
from rankle.model.report import Verdict

_UNEVEN = ("GATHER", "SCATTER", "ALLTOALL", "ALLTOALL_BASE")


def fingerprints(log: Log) -> None:
    if not (events := log["torch.fingerprint"]):
        return
    own = [event for event in events if event.fields.get("side") == "own"]
    calls: dict[int, dict[str, str]] = {}
    hints: dict[int, set[int]] = {}
    for event in events:
        if (member := number(event, "member")) is not None:
            calls[member] = dict(event.fields) | calls.get(member, {})
            if event.fields.get("side") == "own" and event.rank is not None:
                hints.setdefault(member, set()).add(event.rank)
    if all(ranks == {member} for member, ranks in hints.items()):
        world = {member: member for member in calls}
    else:
        world = {member: min(ranks) for member, ranks in hints.items() if len(ranks) == 1}
    where = f"PyTorch compared the ranks' calls ({events[0].source}:{events[0].line})"
    if not (mismatch := compare({member: _operation(calls[member]) for member in sorted(calls)})):
        log.find(
            Verdict.FAILURE,
            Standing.STATED,
            COLLECTIVE_MISMATCH,
            "ranks made collective calls that do not match",
            evidence=[where, "what is here of the message does not show how they differ"],
            help="collect the whole `Detected mismatch` line of every rank, and explain those",
            waiting=ranks_behind(own),
        )
        return
    found = disagreement(mismatch, world)
    sequence = events[0].fields.get("sequence") if mismatch.aspect is not Aspect.SEQUENCE else None
    which = f"it is call {sequence} of the group" if sequence else ""
    doubt = "the message numbers ranks within the group, which is taken to be the default one"
    is_assumed = bool(found.culprits) and len(hints) < len(calls)
    log.find(
        Verdict.FAILURE,
        Standing.STATED,
        found.code,
        found.headline,
        evidence=[where, which, found.caveat, doubt * is_assumed],
        help=found.help,
        culprits=found.culprits,
        waiting=found.everyone,
    )


def _operation(fields: dict[str, str]) -> Operation:
    name = fields.get("operation", "")
    sequence, dtype, shape = (fields.get(each) or None for each in ("sequence", "dtype", "shape"))
    return Operation(name, agreed=Agreed(sequence, dtype, None if name in _UNEVEN else shape))
