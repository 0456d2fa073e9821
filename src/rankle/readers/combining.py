"""Makes one snapshot of those that were saved, and of the files beside them."""

import posixpath
from collections.abc import Sequence

from msgspec.structs import replace

from rankle.model.snapshot import Gap, GapKind, Snapshot

_OF_AN_INCIDENT = ("output.log", "report.txt", "report.json")
"""They were written with the snapshot in their folder, which holds what they tell."""
_ALONE = "explain it by itself"
_NOT_USED = "beside a snapshot only its messages are used, not its stacks, calls or failures"


def combined(
    saved: Sequence[tuple[str, Snapshot]], beside: Snapshot, unused: Sequence[str]
) -> Snapshot:
    """A snapshot knows more than the files beside it, which add only their messages.

    Each comes with its file's name. `unused` names the files that hold more than messages.
    """
    snapshots = [snapshot for _, snapshot in saved]
    latest = max(snapshots, key=lambda each: each.taken_at or 0)
    processes, gaps = list(latest.processes), list(latest.gaps)
    for other in snapshots:
        if other is latest:
            continue
        ranks = {process.rank for process in other.processes if process.rank is not None}
        apart = ranks.isdisjoint(process.rank for process in processes)
        if apart or (other.has_endings and latest.has_endings):
            processes += other.processes
        else:
            gaps.append(Gap("an earlier snapshot", "the latest one was used", _ALONE))
    folders = {posixpath.dirname(name) for name, _ in saved}
    own = {posixpath.join(folder, name) for folder in folders for name in _OF_AN_INCIDENT}
    gaps += [Gap(source, _NOT_USED, _ALONE) for source in unused if source not in own]
    gaps += [gap for gap in beside.gaps if gap.kind is not GapKind.UNRECOGNISED]
    events = (*latest.events, *beside.events)
    return replace(latest, processes=tuple(processes), gaps=tuple(gaps), events=events)
