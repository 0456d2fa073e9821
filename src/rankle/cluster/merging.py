"""Makes one snapshot of the nodes' parts. No two of their clocks are compared."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from rankle.knowledge import secrets
from rankle.model.snapshot import FORMAT_VERSION, Gap, Process, Snapshot
from rankle.model.threads import CallKind, Motion, Thread

_DATA_CALLS = (CallKind.COLLECTIVE, CallKind.SEND, CallKind.RECEIVE, CallKind.PENDING)


@dataclass(frozen=True)
class Silence:
    """Why a node gave no part."""

    why: str
    help: str
    lacks_rankle: bool = False


def merged(
    parts: Mapping[str, Snapshot], silent: Mapping[str, Silence], *, is_every_node: bool = False
) -> Snapshot:
    """By node. `is_every_node` says that the job cannot have any other."""
    processes = (replace(p, host=node) for node, part in parts.items() for p in part.processes)
    sizes = (part.world_size for part in parts.values())
    gaps = [Gap(f"node {node}", each.why, each.help) for node, each in silent.items()]
    for node, part in parts.items():
        gaps += (replace(gap, what=f"{gap.what} on {node}") for gap in part.gaps)
    all_here = len(parts) == 1 and all(part.single_host for part in parts.values())
    whole = Snapshot(
        FORMAT_VERSION,
        processes=tuple(sorted(processes, key=lambda p: -1 if p.rank is None else p.rank)),
        world_size=max(filter(None, sizes), default=None),
        launched=tuple(sorted({rank for part in parts.values() for rank in part.launched})),
        single_host=(is_every_node or all_here) and not silent,
        silent_hosts=tuple(silent),
        taken_at=next((part.taken_at for part in parts.values()), None),
        watched_for=min((part.watched_for for part in parts.values()), default=0.0),
        gaps=tuple(gaps),
        events=tuple(replace(e, host=node) for node, part in parts.items() for e in part.events),
    )
    # A node may run an older release, and this process may know secrets that it did not.
    return secrets.masked(whole)


def with_movement(later: Snapshot, earlier: Snapshot, changed: set[int]) -> Snapshot:
    """One node's second look, corrected by its first. `changed` are threads' ids.

    Nodes look at different moments, so waits between them could be of different steps. But every
    second look begins after every first one has ended. Threads that were in one wait at both were
    therefore all in it at the moment between, and a cycle among them is real.
    """
    before = {process.pid: process for process in earlier.processes}

    def corrected(process: Process) -> Process:
        if (old := before.get(process.pid)) is None:
            return process
        history = process.history
        if history and old.history and history.issued != old.history.issued:
            history = replace(history, advanced=True)
        stacks = {thread.tid: thread.python for thread in old.threads}
        threads = (
            replace(thread, motion=Motion.LOOPING, wait=None)
            if _waits_for_a_peer(thread)
            and (thread.tid in changed or stacks.get(thread.tid) != thread.python)
            else thread
            for thread in process.threads
        )
        return replace(process, threads=tuple(threads), history=history)

    return replace(later, processes=tuple(map(corrected, later.processes)))


def _waits_for_a_peer(thread: Thread) -> bool:
    on_socket = thread.wait is not None and bool(thread.wait.socket)
    in_call = thread.call is not None and thread.call.kind in _DATA_CALLS
    return (on_socket or in_call) and bool(thread.python) and thread.motion is not Motion.MOVING
