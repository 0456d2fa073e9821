"""Mismatches that PyTorch's fingerprints and Gloo's size check have caught."""

from rankle.analysis.findings.fault import Standing
from rankle.analysis.job.log import Log, number, quote, ranks_of
from rankle.analysis.logs.camps import disagreement
from rankle.model.report import Certainty, Verdict

_UNEVEN = ("GATHER", "SCATTER", "ALLTOALL", "ALLTOALL_BASE")
_ASK_FOR_BOTH_SIDES = "run with TORCH_DISTRIBUTED_DEBUG=DETAIL, which prints each rank's call"


def fingerprints(log: Log) -> None:
    if not (events := log["torch.fingerprint"]):
        return
    own = [event for event in events if event.fields.get("side") == "own"]
    calls: dict[int, dict[str, str | None]] = {}
    claims: dict[int, set[int]] = {}
    for event in events:
        if (member := number(event, "member")) is not None:
            calls[member] = dict(event.fields) | calls.get(member, {})
            if event.fields.get("side") == "own" and event.rank is not None:
                claims.setdefault(member, set()).add(event.rank)
    for call in calls.values():
        if call.get("operation") in _UNEVEN:
            call["shape"] = None
    if all(ranks == {member} for member, ranks in claims.items()):
        world = {member: member for member in calls}
    else:
        world = {member: min(ranks) for member, ranks in claims.items() if len(ranks) == 1}
    where = f"PyTorch compared the ranks' calls ({events[0].source}:{events[0].line})"
    if not (found := disagreement(calls)):
        log.find(
            Verdict.FAILURE,
            Standing.CAUSE,
            "collective-mismatch",
            "ranks made collective calls that do not match",
            certainty=Certainty.PROVEN,
            evidence=[where, "what is here of the message does not show how they differ"],
            help="collect the whole `Detected mismatch` line of every rank, and explain those",
            waiting=ranks_of(own),
        )
        return
    headline, culprits, everyone, caveat = found.judge(world)
    sequence = events[0].fields.get("sequence") if found.aspect != "sequence" else None
    log.find(
        Verdict.FAILURE,
        Standing.CAUSE,
        found.code,
        headline,
        certainty=Certainty.PROVEN,
        evidence=[
            where,
            f"it is call {sequence} of the group" if sequence else "",
            caveat,
            "the message numbers ranks within the group, which is taken to be the default one"
            if culprits and len(claims) < len(calls)
            else "",
        ],
        help=found.help,
        culprits=culprits,
        waiting=everyone,
    )


def gloo_sizes(log: Log) -> None:
    if not (events := log["gloo.size"]):
        return
    sent, room = number(events[0], "sent"), number(events[0], "room")
    sizes = f": {events[0].writer} was sent {sent} bytes and expected {room}" if sent else ""
    log.find(
        Verdict.FAILURE,
        # A recorder's dump names both sides of the same mismatch.
        Standing.SYMPTOM if _has_histories(log) else Standing.CAUSE,
        "size-mismatch",
        f"ranks passed different sizes to one collective{sizes}",
        certainty=Certainty.PROVEN,
        evidence=[
            quote(events),
            "the side with the smaller buffer aborts, and nothing says that it is the wrong one",
            "the numbers are those of one chunk, not of the tensors",
        ],
        help=f"pass the same shape and dtype on every rank; to see them, {_ASK_FOR_BOTH_SIDES}",
        waiting=ranks_of(log["gloo.closed"]),
    )


def _has_histories(log: Log) -> bool:
    return sum(bool(process.history) for process in log.job.snapshot.processes) > 1
