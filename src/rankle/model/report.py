"""What a snapshot means. These types are the JSON output, field for field."""

from enum import Enum

import msgspec

from rankle.model.escapes import Escape
from rankle.model.snapshot import Gap
from rankle.model.threads import Frame

SCHEMA_VERSION = 1


class Verdict(str, Enum):
    DEADLOCK = "deadlock"
    STALL = "stall"
    FAILURE = "failure"
    HEALTHY = "healthy"
    INCONCLUSIVE = "inconclusive"


class Certainty(str, Enum):
    PROVEN = "proven"
    LIKELY = "likely"
    POSSIBLE = "possible"


def doubt_of(certainty: Certainty) -> int:
    return list(Certainty).index(certainty)


class Place(msgspec.Struct, frozen=True):
    rank: int | None
    file: str | None
    line: int | None
    function: str
    thread: str | None = None
    source: str | None = None
    ranks: tuple[int, ...] = ()
    """Every rank that is at this place; `rank` is the lowest of them."""


class Finding(msgspec.Struct, frozen=True):
    code: str
    headline: str
    certainty: Certainty
    culprit_ranks: tuple[int, ...]
    waiting_ranks: tuple[int, ...]
    places: tuple[Place, ...]
    evidence: tuple[str, ...]
    help: str
    permanent: bool = False
    """Every way out of the waits behind it is known, and none is open but a fatal time-out."""
    culprit_hosts: tuple[str, ...] = ()
    """Given only for a job that spans hosts, and for a fault of a host or of the network."""
    escapes: tuple[Escape, ...] = ()
    """What could still end those waits."""
    culprit_devices: tuple[str, ...] = ()


class Stack(msgspec.Struct, frozen=True):
    """Threads that are at the same place."""

    who: str
    doing: str
    python: tuple[Frame, ...]
    native: tuple[Frame, ...]
    threads: int = 1
    idle: bool = False


class Report(msgspec.Struct, frozen=True):
    """A diagnosis. The root cause is the first finding."""

    schema: int
    verdict: Verdict
    summary: str
    findings: tuple[Finding, ...] = ()
    gaps: tuple[Gap, ...] = ()
    notes: tuple[str, ...] = ()
    stacks: tuple[Stack, ...] = ()
    warnings: tuple[Finding, ...] = ()
    """Findings that have no say in the verdict."""
