"""Errors that a program logged, or that a library printed, outside any traceback."""

import re
from dataclasses import replace
from typing import ClassVar

from rankle.knowledge import errors
from rankle.readers.evidence import Evidence
from rankle.readers.progress import ENOUGH_STEPS, is_step
from rankle.readers.reader import Line, TextReader

_HANDLED = re.compile(
    r"(?i)(?<!CCL )\bwarn|\bretr(?:y|ie)|\bskip|\brecover|\bfall\w* ?back|\bignor"
)
_SOURCE = re.compile(r"\s{2,}\S|.*\b(?:except|raise|if) .*(?:\(|:$)")
_ERROR = re.compile(r"(?:^|[\s\[|:-])(?:ERROR|FATAL|CRITICAL|[Ff]atal(?: error)?:|Error:)[\s\]|:-]")
_FAILS = re.compile(
    r"(?i)error\b|errno|exception|fail|fatal|critical|cannot|unable|could not|ran out|unused"
)
_MOST_OTHERS, _MOST_PENDING = 50, 2000
_FOLLOW = 30


def error_line_reader() -> type[TextReader]:
    """Its triggers are those of every framework's errors."""

    class Reader(_ErrorLineReader):
        triggers = tuple({trigger for each in errors.every() for trigger in each.triggers})

    return Reader


class _ErrorLineReader(TextReader):
    faint_triggers: ClassVar[tuple[str, ...]] = ("error", "fatal", "critical")

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._pending: list[tuple[Line, str]] = []
        """Each with the name of its error, if that is known."""
        self._steps = 0

    def read(self, line: Line) -> int:
        if self._pending and is_step(line.text):
            self._steps += 1
            if self._steps >= ENOUGH_STEPS:
                self._pending.clear()
        is_quoted = _SOURCE.match(line.text) and "what():" not in line.text
        if is_quoted or _HANDLED.search(line.raw[:200]):
            return 0
        if (known := errors.error_in(line.text)) and _FAILS.search(line.raw):
            self._steps = 0
            if len(self._pending) < _MOST_PENDING:
                self._pending.append((_detached(line), known.name))
            return _FOLLOW
        if _ERROR.search(line.raw[:200]):
            self._steps = 0
            if len(self._pending) < _MOST_OTHERS:
                self._pending.append((_detached(line), ""))
            return _FOLLOW
        return 0

    def finish(self) -> None:
        """Those after which the job did not go on."""
        evidence = self.evidence
        is_alone = not any(line.origin.source in evidence.recognised for line, _ in self._pending)
        for line, name in sorted(self._pending, key=lambda each: not each[1]):
            evidence.reading = line
            where = line.origin, line.number, line.text
            if name:
                evidence.add_long_event("error", *where, errors.LONGEST, {"name": name})
            elif line.origin.rank is not None or is_alone:
                evidence.add_event("error.other", *where)
        evidence.reading = None


def _detached(line: Line) -> Line:
    """From the megabytes above it."""
    return replace(line, before=lambda *_: [])
