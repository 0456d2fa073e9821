"""Confidence intervals for the chance that a run fails."""

import math

from rankle.model.searches import Rate

_Z = 1.96


def rate_of(runs: int, failures: int) -> Rate:
    """Wilson's interval. With no failure, or no pass, the exact one-sided bound."""
    if failures in (0, runs):
        bound = 0.05 ** (1 / runs) if runs else 0.0
        low, high = (bound, 1.0) if failures else (0.0, 1 - bound)
    else:
        middle = (failures + _Z**2 / 2) / (runs + _Z**2)
        spread = _Z * math.sqrt(failures * (runs - failures) / runs + _Z**2 / 4) / (runs + _Z**2)
        low, high = middle - spread, middle + spread
    return Rate(runs, failures, round(low, 4), round(high, 4))
