"""What a hunt adds to a report. These types are the JSON output, field for field."""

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


class HuntFinding(Finding, frozen=True, kw_only=True):
    """One group of failures, with the diagnosis of its first."""

    verdict: Verdict
    signature: str
    count: int
    seed: int | None
    replay: str | None
    replay_rate: Rate | None
    window: tuple[WindowSite, ...]
    folder: str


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
