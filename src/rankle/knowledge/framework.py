"""The shape in which a module says what it knows about one library."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from rankle.model.threads import Call, Frame, Thread


@dataclass(frozen=True)
class PythonSite:
    """A Python function, by the end of its file's path and its name."""

    file: str
    functions: tuple[str, ...] = ()

    def matches(self, frame: Frame) -> bool:
        return f"/{frame.file}".endswith(f"/{self.file}") and (
            not self.functions or frame.function in self.functions
        )


def site(file: str, *functions: str) -> PythonSite:
    return PythonSite(file, functions)


def any_at(frames: Sequence[Frame], *sites: PythonSite) -> bool:
    return any(place.matches(frame) for frame in frames for place in sites)


def any_named(frames: Sequence[Frame], pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(frame.function) for frame in frames)


@dataclass(frozen=True)
class RankVariables:
    """The environment variables through which a launcher tells a process its place."""

    rank: str
    size: str
    local_size: str


@dataclass(frozen=True)
class HiddenCall:
    """A function that communicates, although the line that calls it does not say so."""

    name: str
    sites: tuple[PythonSite, ...]
    advice: str
    """What to do when only some ranks are in it."""


class Symptom(Enum):
    """An error that a rank reports when the fault is another's."""

    PEER_LOST = "peer-lost"
    TIMED_OUT = "timed-out"
    TOLD_TO_STOP = "told-to-stop"


@dataclass(frozen=True)
class Framework:
    python_rests: tuple[PythonSite, ...] = ()
    """Functions in which its Python service threads and worker processes wait for work."""
    native_rests: tuple[str, ...] = ()
    """The same for its native threads, as patterns on the function's name."""
    service_libraries: tuple[str, ...] = ()
    """Patterns on library names: a thread that never leaves one of these is waiting for work."""
    calls_back: tuple[str, ...] = ()
    """Those of them whose threads run the job's Python code when news comes from outside."""
    device_libraries: tuple[str, ...] = ()
    """Patterns on library names: a thread inside one may be waiting for a device."""
    quiet_packages: tuple[str, ...] = ()
    """Python packages that talk to no rank, and touch only the objects that they are given."""
    interrupts: tuple[str, ...] = ()
    """The names of Python functions that end a process, or break into another thread's wait."""
    transports: tuple[str, ...] = ()
    """Patterns on functions that move data between ranks."""
    call_of: Callable[[Thread], Call | None] | None = None
    """The communication call that a stack is inside."""
    hidden_calls: tuple[HiddenCall, ...] = ()
    symptoms: tuple[tuple[Symptom, str], ...] = ()
    """Patterns on error messages. What one matches is quoted in reports."""
    launchers: tuple[str, ...] = ()
    """Patterns on the name of a program, script or module that starts ranks."""
    rank_variables: tuple[RankVariables, ...] = ()
    job_variables: tuple[str, ...] = ()
    """Environment variables that are equal throughout one job, and tell it from others."""
    agreed_settings: tuple[str, ...] = ()
    """Environment variables that must be equal on all ranks."""
    local_settings: tuple[str, ...] = ()
    """Others that a diagnosis uses."""
