"""What a site's description says: how promising the site is, and where it is in the source."""

import os
from collections.abc import Iterator

from rankle.collect.native.binaries import open_binary
from rankle.collect.process.source import source_of
from rankle.hunt.board import Visit
from rankle.knowledge import cpython, glibc
from rankle.model.report import Place
from rankle.model.searches import WindowSite
from rankle.model.threads import Frame

OWN_LINE, NATIVE, VAGUE, UNSHARED = 3.0, 1.0, 0.25, 0.02
_THREAD_START = "before its first step"
_MOST_PLACES = 6


def promise(visit: Visit) -> float:
    """A weight for the search. A vague site can bring a failure, and says little of its place."""
    when, _, frames = visit.description.partition("\n")
    if frames.startswith("P"):
        return OWN_LINE
    if not visit.is_shared:
        return UNSHARED
    return VAGUE if when == _THREAD_START or _is_interpreters(visit) else NATIVE


def _is_interpreters(visit: Visit) -> bool:
    callers = [line.rpartition("\t")[2] for line in visit.description.split("\n")[1:]]
    frames = glibc.above_runtime([Frame("??", library=path) for path in callers])
    return not frames or cpython.is_interpreter(frames[0])


def window_site(visit: Visit) -> WindowSite:
    when = visit.description.partition("\n")[0]
    order, _, function = when.partition(" ")
    frames = list(_frames(visit.description))
    if frames and frames[0].library is None:
        own = [frame for frame in frames if cpython.is_user_file(frame.file or "")]
    else:
        own = [f for f in glibc.above_runtime(frames) if not cpython.is_called_by_python(f)]
        if when != _THREAD_START:
            inside = " inside Python, as at a hand-over of the GIL" * _is_interpreters(visit)
            when = f"{order} `{function}`{inside}"
    who = f"thread number {visit.thread}" if visit.thread else "the main thread"
    who += "" if visit.rank is None else f" of rank {visit.rank}"
    places = tuple(_place(frame, visit) for frame in (own or frames)[:_MOST_PLACES])
    return WindowSite(f"{who} pauses {when}", visit.last_pause_seconds, places)


def _frames(description: str) -> Iterator[Frame]:
    # The last line is empty, or was cut short.
    for line in description.split("\n")[1:-1]:
        match line.split("\t"):
            case ["P", number, function, file] if number.isdecimal():
                yield Frame(function, file, int(number))
            case ["N", offset, path] if offset and not offset.strip("0123456789abcdef"):
                binary = open_binary(path)
                found = binary.frames_at(int(offset, 16), path) if binary else ()
                yield from found or [Frame("??", library=path)]


def _place(frame: Frame, visit: Visit) -> Place:
    if frame.file and frame.line and (source := source_of(os.getpid(), frame.file)):
        frame = source.annotate(frame)
    file, function = frame.file or frame.library, glibc.short_name(frame.function)
    return Place(visit.rank, file, frame.line, function, source=frame.source)
