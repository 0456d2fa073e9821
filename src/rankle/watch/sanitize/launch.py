"""What the watch asks of a sanitizer, which a framework's part `run` supplies.

    prepare_sanitizer(command, environment, runtime_path) -> Sanitizer
    sanitizer_runtime(command, environment) -> str

Both raise `RankleError` if the sanitizer could not work.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from msgspec.structs import replace

from rankle.knowledge import plugins, secrets
from rankle.model.errors import RankleError
from rankle.model.events import Event
from rankle.model.snapshot import Gap, Snapshot


@dataclass(frozen=True)
class Reports:
    events: tuple[Event, ...]
    gaps: tuple[Gap, ...]
    text: str
    """All of them as the sanitizer wrote them. An incident's folder masks them."""

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        events, gaps = secrets.masked((self.events, self.gaps))
        return replace(snapshot, events=(*snapshot.events, *events), gaps=(*snapshot.gaps, *gaps))


class Sanitizer(Protocol):
    """For one run of a job."""

    environment: Mapping[str, str]
    """The whole environment for the job."""
    notes: Sequence[str]
    """What was changed for the job, to be told to the user."""
    folder: Path
    """Holds its reports."""

    def collect(self, ranks: Mapping[int, int]) -> Reports:
        """What has been reported so far. `ranks` is by process id."""

    def bytes_reported(self) -> int:
        """Cheap, to tell whether `collect` could have news."""

    def close(self, *, in_use: bool = False) -> None:
        """`in_use` says that processes of the job are left, and may yet report."""


def prepare(
    command: Sequence[str], environment: Mapping[str, str], runtime_path: str | None = None
) -> Sanitizer:
    sanitizer: Sanitizer = _hook("prepare_sanitizer")(command, environment, runtime_path)
    return sanitizer


def runtime_for(command: Sequence[str], environment: Mapping[str, str]) -> str:
    """The path of the library that `prepare` would load."""
    return str(_hook("sanitizer_runtime")(command, environment))


def _hook(name: str) -> Any:
    for _, hook in plugins.hooks("run", name):
        return hook
    reasons = (f"{gap.what}: {gap.why}" for gap in plugins.broken.values())
    raise RankleError("; ".join(["no sanitizer could be loaded", *reasons]))
