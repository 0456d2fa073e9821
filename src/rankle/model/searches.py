"""What a hunt or a fuzz adds to a report. These types are the JSON output, field for field."""

import msgspec

from rankle.model.report import Finding, Place, Report, Verdict


class Rate(msgspec.Struct, frozen=True):
    runs: int
    failures: int
    low: float
    """With `high`, the 95% confidence interval of the chance that a run fails."""
    high: float


class WindowSite(msgspec.Struct, frozen=True):
    """A place where a pause brings the failure."""

    what: str
    pause_seconds: float
    places: tuple[Place, ...]
    """The call, and then its callers."""


class FailureGroup(Finding, frozen=True, kw_only=True):
    """Failures of one signature, with the diagnosis of the first."""

    verdict: Verdict
    signature: str
    count: int
    folder: str


class HuntFinding(FailureGroup, frozen=True, kw_only=True):
    seed: int | None
    replay: str | None
    replay_rate: Rate | None
    window: tuple[WindowSite, ...]


class HuntReport(Report, frozen=True, kw_only=True):
    runs: int
    """Of the search. Undisturbed runs, and those that narrow a window, are not counted."""
    failures: int
    rate: Rate
    baseline: Rate
    folder: str
    seconds_to_first_failure: float | None
    passing_run_seconds: float | None
    """The mean, over the disturbed runs that passed."""


class FuzzFinding(FailureGroup, frozen=True, kw_only=True):
    reproducer: str
    operations: tuple[str, ...]
    reduced: bool
    """False if time ran out while it was being shrunk, or if it never came again."""
    launch: str
    reproducer_rate: Rate | None


class Skipped(msgspec.Struct, frozen=True):
    operation: str
    why: str


class FuzzReport(Report, frozen=True, kw_only=True):
    backend: str
    version: str
    seed: int
    programs: int
    """Those that passed, as with `operations_run`."""
    operations_run: int
    programs_per_second: float | None
    skipped: tuple[Skipped, ...]
    folder: str | None
