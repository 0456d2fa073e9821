"""Who holds a Python lock. `threading.Lock` records no owner, so the frames have to tell."""

import re
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from rankle.collect.cpython.interpreter import LiveFrame
from rankle.collect.cpython.objects import Object
from rankle.collect.cpython.reach import BOUND_METHODS, BOUND_SELF
from rankle.collect.process.sampling import Watch, WatchedThread
from rankle.collect.process.source import source_of
from rankle.knowledge import cpython
from rankle.knowledge.framework import any_at, site
from rankle.model.threads import Frame

_SYNCHRONISATION = (
    *cpython.PLUMBING,
    *cpython.WAITS_FOR_POOL,
    site("concurrent/futures/_base.py"),
    site("multiprocessing/pool.py", "get"),
    site("multiprocessing/queues.py", "put", "join"),
)
_TAKES_OR_RELEASES = re.compile(r"([A-Za-z_][\w.]*)\.(acquire|release)\(")


def subject_of(frames: list[LiveFrame]) -> Object:
    """The outermost synchronisation object whose method a thread is in."""
    subject = frames[0].globals.heap.null
    for frame in frames:
        if not any_at([frame.described], *_SYNCHRONISATION):
            break
        subject = frame.local("self") or subject
    return subject


def lock_behind(value: Object) -> Object:
    """From a bound method to its object, and from a condition or a wrapper to its lock."""
    if value.type_name() in BOUND_METHODS:
        value = value.field(BOUND_SELF)
    if value.type_name() in ("Condition", "Lock", "RLock"):
        inner = value.attribute("_lock") or value.attribute("_semlock")
        return lock_behind(inner) if inner else value
    return value


class Holders:
    """The locks that the threads of one process hold, by address."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def in_block(self, lock: int) -> tuple[WatchedThread, Frame] | tuple[None, None]:
        """The thread that holds it in a `with` block, and that block's place."""
        if lock not in self.in_blocks:
            return None, None
        _, thread, frame, index = self.in_blocks[lock]
        source = source_of(self._watch.pid, frame.code.file)
        return thread, source.with_item(frame.described, index) if source else frame.described

    @cached_property
    def in_blocks(self) -> dict[int, tuple[Object, WatchedThread, LiveFrame, int]]:
        """A `with` block keeps its lock's `__exit__` on the frame's stack while it holds it."""
        found: dict[int, tuple[Object, WatchedThread, LiveFrame, int]] = {}
        for thread in self._watch.threads.values():
            frames = thread.own_frames
            # A thread in Condition.wait has let go of that condition's lock.
            waits = frames and cpython.CONDITION_WAIT.matches(frames[0].described)
            let_go = lock_behind(frames[0].local("self")).address if waits else None
            for frame in frames:
                for index, lock in enumerate(map(lock_behind, _context_managers(frame))):
                    if lock.address != let_go:
                        found.setdefault(lock.address, (lock, thread, frame, index))
        return found

    @cached_property
    def by_hand(self) -> dict[int, tuple[WatchedThread, Frame]]:
        found: dict[int, tuple[WatchedThread, Frame]] = {}
        for thread in self._watch.threads.values():
            for lock, place in _acquired_by_hand(thread):
                found.setdefault(lock, (thread, place))
        return found


def _context_managers(frame: LiveFrame) -> Iterator[Object]:
    values = frame.block_values()
    for before, value in zip([None, *values], values, strict=False):
        # From 3.14 on the method and its object take a slot each.
        unbound = before and before.type_name() in ("method_descriptor", "function")
        if unbound or value.type_name() in BOUND_METHODS:
            yield value


def may_release(thread: WatchedThread) -> bool:
    """The main thread can see nearly everything, so more is asked of it."""
    own = (frame for frame in thread.frames if cpython.is_user_file(frame.code.file))
    return thread.tid != thread.pid or any("release" in frame.code.names for frame in own)


def _acquired_by_hand(thread: WatchedThread) -> Iterator[tuple[int, Frame]]:
    """The lines of running functions that called `acquire` on a lock, with no `release` since."""
    for frame in thread.own_frames:
        if "acquire" not in frame.code.names or cpython.is_standard_library(frame.code.file):
            continue
        if (source := source_of(thread.pid, frame.code.file)) is None:
            continue
        taken: dict[int, int | None] = {}
        for number in source.lines_run(frame.code.first_line, frame.described):
            for expression, verb in _TAKES_OR_RELEASES.findall(source.lines[number - 1]):
                name, *path = expression.split(".")
                if value := frame.visible.get(name):
                    lock = lock_behind(value.attribute(*path)).address
                    taken[lock] = number if verb == "acquire" else None
        for lock, line in taken.items():
            if line:
                yield lock, source.annotate(replace(frame.described, line=line))
