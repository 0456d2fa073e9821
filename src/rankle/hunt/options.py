"""What the user asked of a hunt."""

from dataclasses import dataclass

from rankle.model.errors import RankleError

DEFAULT_RUNS = 100


@dataclass(frozen=True)
class HuntOptions:
    runs: int | None = None
    seconds: float | None = None
    until_failure: bool = False
    baseline: int = 0
    seed: int | None = None
    narrow: bool = True
    timeout: float | None = None
    folder: str = "rankle-incidents"
    resume: str | None = None
    replay: str | None = None
    sanitize: bool = False
    sanitizer_runtime: str | None = None

    def __post_init__(self) -> None:
        limits = {"--runs": self.runs, "--seconds": self.seconds, "--timeout": self.timeout}
        for flag, value in limits.items():
            if value is not None and not value > 0:
                raise RankleError(f"{flag} must be a positive number")
        if self.baseline < 0:
            raise RankleError("--baseline must be a number of runs")
        if self.resume and self.replay:
            raise RankleError("give either --resume or --replay")

    @property
    def most_runs(self) -> int | None:
        return self.runs or (None if self.seconds or self.until_failure else DEFAULT_RUNS)
