"""Finds the time on a line, however it is spelt."""

import re
from datetime import datetime, timezone

from rankle.model.times import seconds_between

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"(?i:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_CLOCK = re.compile(r"(?<![\d.])(\d\d?):(\d\d):(\d\d)(?:[.,]\d+)?( [AP]M\b)?(?: (20\d\d)\b)?")
_DATES = tuple(
    re.compile(rf"(?<![\w.]){each}(?:[T_:-]|,? {{1,2}})$")
    for each in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<day>\d\d?)[-/ ](?P<month>{MONTH})[-/ ](?P<year>\d{{4}})",
        rf"(?P<month>{MONTH}) {{1,2}}(?P<day>\d\d?)(?:,? (?P<year>\d{{4}}))?",
        r"(?P<month>\d\d?)[-/](?P<day>\d\d)(?:[-/](?P<year>\d{4}))?",
        r"[IWEF](?P<year>\d{4})?(?P<month>\d\d?)(?P<day>\d\d)",
    )
)
_LONGEST_DATE = 24
_EPOCH = re.compile(r"(\d{10})(?:\d{3}){0,3}(?:\.\d+)?")


def time_in(text: str) -> str:
    """The first one, in the form of `model.times`. Empty without a date."""
    for clock in _CLOCK.finditer(text):
        start = max(0, clock.start() - _LONGEST_DATE)
        found = (pattern.search(text, start, clock.start()) for pattern in _DATES)
        if not (date := next(filter(None, found), None)):
            continue
        name, hour = date["month"], int(clock[1])
        month = int(name) if name.isdecimal() else _MONTHS.index(name[:3].lower()) + 1
        hour = hour % 12 + 12 * ("P" in clock[4]) if clock[4] else hour
        year = f"{year}-" if (year := date["year"] or clock[5]) else ""
        time = f"{year}{month:02}-{int(date['day']):02} {hour:02}:{clock[2]}:{clock[3]}"
        if seconds_between(time, time) is not None:
            return time
    return ""


def time_of(value: object) -> str:
    """Of a record's field, which may count seconds, or finer units, since 1970."""
    if epoch := _EPOCH.fullmatch(str(value)):
        return f"{datetime.fromtimestamp(int(epoch[1]), timezone.utc):%Y-%m-%d %H:%M:%S}"
    return time_in(str(value)[:60])
