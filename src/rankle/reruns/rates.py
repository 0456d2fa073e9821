"""Counts runs, and gives a confidence interval for the chance that one fails."""

import math

import msgspec

from rankle.model.searches import Rate

_Z = 1.96


class Tally(msgspec.Struct):
    """It is part of a hunt's saved state."""

    runs: int = 0
    failures: int = 0

    def add(self, *, failed: bool) -> None:
        self.runs += 1
        self.failures += failed

    @property
    def rate(self) -> Rate:
        """Wilson's interval. With no failure, or no pass, the exact one-sided bound."""
        runs, failures = self.runs, self.failures
        if failures in (0, runs):
            bound = 0.05 ** (1 / runs) if runs else 0.0
            low, high = (bound, 1.0) if failures else (0.0, 1 - bound)
        else:
            middle = failures + _Z**2 / 2
            spread = _Z * math.sqrt(failures * (runs - failures) / runs + _Z**2 / 4)
            low, high = (middle - spread) / (runs + _Z**2), (middle + spread) / (runs + _Z**2)
        return Rate(runs, failures, round(low, 4), round(high, 4))
