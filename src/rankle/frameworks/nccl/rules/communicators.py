"""NCCL's own counts of what each rank has launched, for calls that no recorder has seen."""

from collections.abc import Iterator

from rankle.analysis.findings.fault import Note
from rankle.analysis.grouping import grouped
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Matches
from rankle.analysis.operations.table import Channel, Lane, Operation, Pairing, Queue, Reach, Table
from rankle.frameworks.nccl.details import Communicator, Details
from rankle.model.ranks import Ranks
from rankle.model.wording import name_ranks

_LIBRARY = "communicators"
_KINDS = ("broadcast", "reduce", "all_gather", "reduce_scatter", "all_reduce")
_ONE_WAY = _KINDS[:2]
_ERRORS = {1: "a CUDA error", 2: "a system error", 3: "an internal error", 6: "a remote error"}


def _communicators(job: Job) -> Iterator[tuple[int, Communicator]]:
    for rank, process in job.ranks.items():
        if details := process.details_of("nccl", Details):
            yield from ((rank, each) for each in details.communicators)


def operations(job: Job) -> Table:
    """Where members' counts differ, the first call that not all have launched is unfinished."""
    table = Table()
    for name, sides in grouped((c.hash, (rank, c)) for rank, c in _communicators(job)).items():
        counts = {rank: each.launched for rank, each in sides}
        is_still = all(len(each.launched) == len(_KINDS) and not each.advanced for _, each in sides)
        if not is_still or len(set(counts.values())) < 2:
            continue
        common = tuple(map(min, *counts.values()))
        title = f"an NCCL communicator of {name_ranks(counts)}"
        channel = Channel(_LIBRARY, f"{name:x}", Ranks(counts), Pairing.ORDER, title=title)
        queue = Queue(f"NCCL {channel.name}", observed=False)
        for rank, launched in counts.items():
            table.reach[_LIBRARY, rank] = Reach.RECENT
            table.lanes[rank][channel.key] = Lane(channel, last=sum(common))
            if extra := [
                k for k, n, base in zip(_KINDS, launched, common, strict=True) if n > base
            ]:
                # Of several kinds, the counts do not say which came first.
                kind = extra[0] if len(extra) == 1 else ""
                needs_all = not set(extra) <= set(_ONE_WAY)
                call = Operation(kind, sum(common) + 1, needs_all=needs_all, queue=queue)
                table.add(rank, channel, call)
    return table


def faults(job: Job, matches: Matches) -> Iterator[Note]:
    for error, ranks in grouped((c.error, rank) for rank, c in _communicators(job)).items():
        if error in _ERRORS:
            yield Note(f"an NCCL communicator of {name_ranks(ranks)} has had {_ERRORS[error]}")
