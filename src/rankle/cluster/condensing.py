"""Takes out of a node's snapshot what makes alike ranks differ, and no diagnosis needs."""

from msgspec.structs import replace

from rankle.analysis.graph.progress import usual_pause
from rankle.knowledge import catalog
from rankle.model.snapshot import History, Link, Process, Role, Snapshot

LARGE_WORLD = 2048
_CALLS_KEPT = 16


def condensed(snapshot: Snapshot) -> Snapshot:
    is_large = (snapshot.world_size or 0) > LARGE_WORLD
    timeless = (replace(p, history=p.history and _timeless(p.history)) for p in snapshot.processes)
    processes = _without_bystanders(list(timeless)) if is_large else timeless
    return replace(snapshot, processes=tuple(processes))


def _timeless(history: History) -> History:
    """The times of one thread's calls serve only to find its usual pause."""
    if len({call.thread for call in history.calls}) != 1:
        return history
    calls = tuple(replace(call, issued_at=None) for call in history.calls)
    return replace(history, calls=calls, pauses=(usual_pause(history),) * 2)


def _without_bystanders(processes: list[Process]) -> list[Process]:
    """Most ranks of a large job only wait in a call. Their idle threads and workers say nothing."""
    waiting = {p.rank for p in processes if p.role is Role.RANK and p.threads and p.threads[0].call}
    awaited = {
        party.tid
        for process in processes
        for thread in process.threads
        if thread.wait and not catalog.is_idle(thread)
        for party in thread.wait.parties
    }
    kept = []
    for process in processes:
        threads = process.threads
        if process.rank in waiting:
            needed = [t for t in threads if t.tid in awaited or not catalog.is_idle(t)]
            if process.role is Role.CHILD and threads and not needed:
                continue
            threads = (*threads[:1], *(t for t in needed if t is not threads[0]))
        history = process.history and _latest(process.history)
        kept.append(replace(process, threads=threads, history=history, links=_telling(process)))
    return kept


def _latest(history: History) -> History:
    lasts = {(c.group, c.backend, c.point_to_point, c.thread): c for c in history.calls}
    kept = {id(call) for call in (*lasts.values(), *history.calls[-_CALLS_KEPT:])}
    calls = tuple(call for call in history.calls if id(call) in kept or not call.finished)
    return replace(history, calls=calls)


def _telling(process: Process) -> tuple[Link, ...]:
    """One link for each address is enough to tell whose address that is."""
    awaited = {thread.wait.socket for thread in process.threads if thread.wait}
    firsts = {link.local.rpartition(":")[0]: link for link in reversed(process.links)}
    return tuple(
        link
        for link in process.links
        if link.unsent or link.unread or link.remote in awaited or link in firsts.values()
    )
