"""Whose device a call waits for, when every member has issued it and none has an earlier one."""

from rankle.analysis.graph.nodes import Lag
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Match, Matches

_BUSY = 0.5


def lags(job: Job, matches: Matches, match: Match) -> dict[int, Lag]:
    """By rank. Nothing, where the evidence does not tell the members apart."""
    waiting = {rank: each for rank, each in match.operations.items() if rank not in match.finished}
    devices = {rank: d for rank in waiting if rank in job.ranks and (d := job.ranks[rank].device)}
    if faulty := [rank for rank, device in devices.items() if device.faults]:
        return dict.fromkeys(faulty, Lag.FAULTY)
    # When one device stops in the middle of a call, others may be unable to finish it either.
    is_minority = 2 * len(waiting) <= len(match.members)
    needs_all = all(each.needs_all for each in waiting.values())
    if match.finished and (is_minority or (needs_all and _is_long_over(matches, match))):
        return dict.fromkeys(waiting, Lag.UNFINISHED)
    if any(each.started for each in waiting.values()):
        return {rank: Lag.UNSTARTED for rank, each in waiting.items() if not each.started}
    if any((device.busy or 0) > _BUSY for device in devices.values()):
        return {rank: Lag.IDLE for rank, device in devices.items() if device.busy == 0}
    return {}


def _is_long_over(matches: Matches, match: Match) -> bool:
    """Whether a member has finished a later call too."""
    lanes = filter(None, (matches.table.lane(rank, match.channel) for rank in match.finished))
    return any(lane.done > (match.sequence or lane.done) for lane in lanes)
