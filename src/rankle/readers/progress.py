"""Lines which show that somebody was still working: progress bars, steps and measurements."""

import re

from rankle.readers.evidence import Evidence
from rankle.readers.prefixes import origin_of, split_prefixes
from rankle.readers.reader import Line

# tqdm: ` 11%|###   | 352/3187 [29:54<4:01:12, 1.9it/s]`
_BAR = re.compile(
    r"(?P<percent>\d{1,3})%\|[^|]{0,400}\| {0,4}(?P<count>[\w.]{1,20}/[\w.]{1,20}) "
    r"\[(?P<elapsed>\d{1,4}(?::\d\d){1,2})<",
    re.ASCII,
)
_LINES_ABOVE = 40
_STEP = re.compile(
    r"(?i)\b(?:step|iter(?:ation)?|epoch|batch|update)s?\W{1,3}\d|\bloss\W{1,4}\d|\w=\d+\.\d+(?:\s|$)"
)
_TROUBLE = re.compile(r"(?i)error|exception|fail|time.?out|timed out|signal")
ENOUGH_STEPS = 3
"""So many after an error show that the job went on."""


def is_step(text: str) -> bool:
    return bool(_STEP.search(text, 0, 400)) and not _TROUBLE.search(text, 0, 400)


def note_bars(line: Line, evidence: Evidence) -> None:
    """Bars are on too many lines to be a trigger, so they are looked for from other messages."""
    base, seen = origin_of(line.origin.source), set()
    for raw in [line.raw, *[above for above in line.before() if above.strip()][:_LINES_ABOVE]]:
        if "%|" not in raw or not (bar := _BAR.search(raw)):
            continue
        title, origin = split_prefixes(raw[: bar.start()], base)
        title = title.strip(" :`")[-60:]
        seconds = 0
        for part in bar["elapsed"].split(":"):
            seconds = seconds * 60 + int(part)
        if seconds and (origin, title) not in seen:
            seen.add((origin, title))
            fields = {"title": title, "percent": bar["percent"], "elapsed": seconds}
            evidence.add_event("progress.bar", origin, line.number, bar["count"], **fields)
