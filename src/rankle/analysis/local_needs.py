"""Edges for waits inside a host: locks, the GIL, events, pipes and children."""

from collections.abc import Iterable

from rankle.analysis.graph import Need
from rankle.analysis.job import Job
from rankle.analysis.nodes import Actor, Node
from rankle.knowledge import catalog, cpython, glibc
from rankle.model.snapshot import Role
from rankle.model.threads import Gil, Motion, Wait, WaitKind

# A wait that gives up sooner than this is part of a program's normal course.
_LONG_TIMEOUT = 30.0
_BUSY = 0.2
_OWNED = (WaitKind.GIL, WaitKind.MUTEX, WaitKind.LOCK, WaitKind.JOIN, WaitKind.CHILD)
_NATIVE = (WaitKind.NATIVE, WaitKind.SPIN)


def local_need(job: Job, actor: Actor) -> Need[Node] | None:
    wait = actor.thread.wait
    if wait is None or wait.kind is WaitKind.SLEEP:
        return None
    if wait.kind in _NATIVE:
        return _native_need(job, actor, wait)
    if wait.socket and (across := _across_hosts(job, actor, wait)):
        return across
    on: list[Node] = [*job.resolve(actor, wait.parties)]
    helpers = _at_work(job.resolve(actor, wait.helpers))
    gives_up = wait.timeout is not None and wait.timeout < _LONG_TIMEOUT
    may_end_alone = gives_up or wait.outside is not None
    if wait.kind is WaitKind.WORKERS:
        on = _at_work(on)
    elif wait.kind is WaitKind.EVENT:
        # The parent that made a shared event could set it, but is seldom the one meant to.
        helpers += _at_work(on)
        on = [n for n in _at_work(on) if not _is_launcher(n) or _is_launcher(actor)]
    elif wait.kind not in _OWNED:
        on = _at_work(on) or on
    ownerless = wait.kind in (WaitKind.EVENT, WaitKind.WORKERS)
    if ownerless or not (on or wait.owner_gone):
        # Anything that runs nearby might end it: a thread, a child, a signal's handler.
        nearby = [actor.process, *job.descendants(actor.process)]
        others = (other for process in nearby for other in job.actors_of(process))
        if not (wait.observed and on) and actor.thread.motion is not Motion.UNKNOWN:
            helpers += [other for other in others if other is not actor and not other.idle]
            may_end_alone |= actor.process.handles_signals and not on
        # A timed wait for an event is the usual way to sleep until told otherwise.
        may_end_alone |= wait.kind is WaitKind.EVENT and wait.timeout is not None
        # A data loader notices by itself when its workers have died.
        may_end_alone |= wait.kind is WaitKind.WORKERS and wait.observed and not on
    observed = wait.observed and (bool(on) or wait.owner_gone)
    return Need(on, wait.needs_all, helpers, may_end_alone, observed)


def _across_hosts(job: Job, actor: Actor, wait: Wait) -> Need[Node] | None:
    """Which thread of the peer uses the socket is not known, so its main thread is expected to."""
    links = [link for link in actor.process.links if link.remote == wait.socket]
    if len(links) != 1 or not (end := job.links.other_end(actor.process, links[0])):
        return None
    peer, its_link = end
    if not (threads := job.actors_of(peer)):
        return None
    gives_up = wait.timeout is not None and wait.timeout < _LONG_TIMEOUT
    on_its_way = bool(its_link.unsent and not links[0].unsent)
    return Need(threads[:1], False, _at_work(threads[1:]), gives_up or on_its_way, observed=False)


def _at_work(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if not (isinstance(node, Actor) and node.idle)]


def _is_launcher(node: Node) -> bool:
    return isinstance(node, Actor) and node.process.role is Role.LAUNCHER


def _native_need(job: Job, actor: Actor, wait: Wait) -> Need[Node]:
    """Nothing says who should end it, but that must be a thread of this process."""
    others = [other for other in job.actors_of(actor.process) if other is not actor]
    working = [other for other in others if not other.idle]
    starved = [
        other
        for other in working
        if actor.thread.gil is Gil.HOLDS
        and other.wait_kind is WaitKind.GIL
        and not (other.thread.python and catalog.rests(other.thread.python, ()))
    ]
    if starved:
        # Threads that can only go on in Python cannot help while the GIL is kept.
        helpers = [o for o in working if not (_needs_the_gil_next(o) or _is_only_known_to_wait(o))]
        gives_up = wait.timeout is not None and wait.timeout < _LONG_TIMEOUT
        return Need(starved, False, helpers, gives_up or bool(wait.outside), observed=False)
    involved = [
        other
        for other in working
        if not other.thread.python
        and (other.call or other.wait_kind in _OWNED or other.thread.cpu > _BUSY)
    ]
    # An idle thread that listens to the network, or to a clock, may yet bring news.
    listens = any(other.wait_kind is not WaitKind.NATIVE for other in others if other.idle)
    timed = wait.timeout is not None or wait.kind is WaitKind.SPIN
    may_end_alone = listens or timed or bool(wait.outside) or actor.process.handles_signals
    if actor.process.forked and not others and not (timed or wait.outside):
        may_end_alone = False
    return Need(involved, False, working, may_end_alone, observed=False)


def _is_only_known_to_wait(actor: Actor) -> bool:
    """In a dump, nothing is known of most threads but that they sleep."""
    return actor.thread.motion is Motion.UNKNOWN and not actor.thread.cpu


def _needs_the_gil_next(actor: Actor) -> bool:
    caller = glibc.above_runtime(actor.thread.native)[:1]
    return bool(actor.thread.python and caller) and cpython.is_interpreter(caller[0])
