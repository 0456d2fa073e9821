"""The ways in which a wait can end without what it is waiting for."""

from enum import Enum

SHORT_SECONDS = 30.0
"""A wait that gives up sooner than this is part of a program's normal course."""
FATAL_SECONDS = 600.0


class Escape(str, Enum):
    SHORT_TIMER = "short-timer"
    TIMER = "timer"
    """A deadline of 30 s or more, which the job may catch."""
    FATAL_TIMER = "fatal-timer"
    """A communication library's time-out of ten minutes or more, which only fails the job."""
    SIGNAL = "signal"
    """A handler that the job installed, and that could run in this wait."""
    THREAD = "thread"
    """Another thread of the job, which can still run."""
    SUPERVISOR = "supervisor"
    """A process above, which may end this one and go on."""
    OUTSIDE = "outside"
    """A person, the kernel, or a process outside the job that is seen to be at the other end."""
    STRANGER = "stranger"
    """A process outside the job that could take part, although none is seen to."""
    IN_FLIGHT = "in-flight"
    """Data on its way, or a device that may still be working."""
    UNWATCHED = "unwatched"
    """Something about the wait could not be read."""


Escapes = frozenset[Escape]

CLOSED: Escapes = frozenset()
IN_FLIGHT: Escapes = frozenset({Escape.IN_FLIGHT})
EXPECTED: Escapes = frozenset({Escape.SHORT_TIMER, Escape.OUTSIDE, Escape.IN_FLIGHT})
"""A wait with one of these is no part of a deadlock."""
SURVIVABLE: Escapes = frozenset(Escape) - {Escape.FATAL_TIMER}
"""A wait with one of these is not permanent."""
NOTEWORTHY: Escapes = SURVIVABLE - {Escape.OUTSIDE, Escape.UNWATCHED}
"""A wait that hangs on one of these is reported. To wait for the outside world is ordinary."""


def only_if(condition: object, escape: Escape) -> Escapes:
    return frozenset({escape}) if condition else CLOSED


def timer(seconds: float | None) -> Escapes:
    """For a deadline of the job's own, which counts however far off it is."""
    if seconds is None:
        return CLOSED
    return frozenset({Escape.SHORT_TIMER if seconds < SHORT_SECONDS else Escape.TIMER})


def library_timer(seconds: float) -> Escapes:
    return frozenset({Escape.FATAL_TIMER}) if seconds >= FATAL_SECONDS else timer(seconds)
