"""Horovod's mismatches, stalls and trace."""

from collections import defaultdict

from rankle.analysis.findings.fault import Standing
from rankle.analysis.operations.matcher import Aspect
from rankle.analysis.rules.divergence import minority
from rankle.analysis.rules.messages import RANK_BEHIND, Log, number, quote, ranks_behind
from rankle.analysis.rules.mismatches import CODES, COLLECTIVE_MISMATCH
from rankle.model.report import Certainty, Verdict
from rankle.model.wording import listed, ranks_do

_MISMATCHES = {"shape": Aspect.SHAPE, "data type": Aspect.DTYPE, "root": Aspect.ROOT}
_MOST_SIDES = 200


def mismatches(log: Log) -> None:
    if not (events := log["horovod.mismatch"]):
        return
    what = events[0].fields.get("what", "arguments")
    aspects = (aspect for words, aspect in _MISMATCHES.items() if words in what.lower())
    log.find(
        Verdict.FAILURE,
        Standing.STATED,
        CODES[next(aspects, Aspect.OPERATION)],
        f"ranks gave Horovod one tensor name with different {what}",
        evidence=[
            quote(events),
            "every rank raises this error, and it does not say which is wrong",
        ],
        help="name each tensor, and print its shape, dtype and device on every rank",
        waiting=ranks_behind(events),
    )


def stalls(log: Log) -> None:
    if not (reports := log["horovod.stall"]):
        return
    report = reports[-1]
    rows = [event for event in log["horovod.missing"] if event.source == report.source]
    sides: dict[frozenset[str], list[int]] = defaultdict(list)
    for row in rows:
        sides[frozenset(row.fields.get("tensors", "").split())].append(number(row, "member") or 0)
    facts = [
        ranks_do(ranks, "has not submitted " + listed([f"`{name}`" for name in sorted(names)], 3))
        for names, ranks in list(sides.items())[:4]
    ]
    facts.append(f"Horovod's coordinator prints this about others ({report.source}:{report.line})")
    absent = {rank for ranks in sides.values() for rank in ranks}
    sets = list(filter(None, sides))[:_MOST_SIDES]
    # Of two ranks that are merely late, the later one lacks all that the other lacks.
    if any(one.isdisjoint(other) for one in sets for other in sets):
        is_cut = any("more" in row.fields for row in rows)
        culprits = minority(sides.values())
        tie = "no side has a majority, so either may be the wrong one"
        log.find(
            Verdict.DEADLOCK,
            log.standing([report]),
            COLLECTIVE_MISMATCH,
            "ranks submitted different tensors to Horovod, and each waits for the other's",
            certainty=Certainty.POSSIBLE if is_cut else Certainty.LIKELY,
            evidence=[*facts, tie if set(culprits) == absent else ""],
            help="run the same operations on every rank, and give their tensors the same names",
            culprits=culprits,
            waiting=absent,
        )
        return
    seconds = report.fields.get("seconds")
    wait = f" for more than {seconds} s" if seconds else ""
    phrase = f"has kept the other ranks waiting in Horovod{wait}"
    # When many lack a tensor that few have, the few may have made a call of their own.
    size = log.world_size or max([*absent, *log.job.ranks, 0]) + 1
    is_most = len(absent) > 1 and 2 * len(absent) > size
    if is_most:
        facts.append("they are most of the ranks seen: the rest may have made an extra call")
    log.find(
        Verdict.STALL,
        log.standing([report]),
        RANK_BEHIND,
        ranks_do(absent, phrase) if absent else f"some rank {phrase}",
        certainty=Certainty.LIKELY if absent and not is_most else Certainty.POSSIBLE,
        evidence=[*facts, "the warning speaks of deadlock, but a rank that is slow looks the same"],
        help="see what the missing ranks are doing, with `rankle attach` on their host",
        culprits=() if is_most else absent,
    )


def trace(log: Log) -> None:
    events = (event for event in log["horovod.trace"] if "enqueued" in event.fields)
    for event in [e for e in events if e.fields["enqueued"] != e.fields.get("finished")][:4]:
        finished = event.fields.get("finished")
        log.note(
            f"in Horovod's trace, {event.writer} last enqueued `{event.fields['enqueued']}`"
            + (f" and last finished `{finished}`" if finished else "")
        )
