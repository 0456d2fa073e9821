"""Times as logs give them: `2026-03-02 10:00:01`, or `03-02 10:00:01`, in an unknown zone."""

from datetime import datetime

_LEAP_YEAR = "2000-"
_YEAR = 366 * 86400
_WITHOUT_YEAR = len("03-02 10:00:01")


def seconds_between(earlier: str, later: str) -> float | None:
    """None unless both are times. Without a year, they are taken to be under half of one apart."""
    has_years = min(len(earlier), len(later)) > _WITHOUT_YEAR
    texts = (each if has_years else _LEAP_YEAR + each[-_WITHOUT_YEAR:] for each in (earlier, later))
    try:
        one, other = map(datetime.fromisoformat, texts)
    except ValueError:
        return None
    seconds = (other - one).total_seconds()
    return seconds if has_years else (seconds + _YEAR / 2) % _YEAR - _YEAR / 2
