"""Errors that a program logged, or that a library printed, outside any traceback."""

import re
from typing import ClassVar

from rankle.knowledge import errors
from rankle.readers.evidence import Evidence
from rankle.readers.reader import Line, TextReader

_HANDLED = re.compile(
    r"(?i)(?<!CCL )\bwarn|\bretr(?:y|ie)|\bskip|\brecover|\bfall\w* ?back|\bignor"
)
_SOURCE = re.compile(r"\s{2,}\S|.*\b(?:except|raise|if) .*(?:\(|:$)")
_ERROR = re.compile(r"(?:^|[\s\[|:-])(?:ERROR|FATAL|CRITICAL|[Ff]atal(?: error)?:|Error:)[\s\]|:-]")
_MOST_OTHERS = 50


def error_line_reader() -> type[TextReader]:
    """Its triggers are those of every framework's errors."""

    class Reader(_ErrorLineReader):
        triggers = tuple({trigger for each in errors.every() for trigger in each.triggers})

    return Reader


class _ErrorLineReader(TextReader):
    faint_triggers: ClassVar[tuple[str, ...]] = ("error", "fatal", "critical")

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._others: list[Line] = []

    def read(self, line: Line) -> int:
        is_quoted = _SOURCE.match(line.text) and "what():" not in line.text
        if is_quoted or _HANDLED.search(line.raw[:200]):
            return 0
        if known := errors.error_in(line.text):
            add = self.evidence.add_long_event
            add("error", line.origin, line.number, line.text, errors.LONGEST, {"name": known.name})
        elif line.origin.rank is not None and len(self._others) < _MOST_OTHERS:
            self._others += [line] * bool(_ERROR.search(line.raw[:200]))
        return 0

    def finish(self) -> None:
        """Such a word alone does not make a file a job's log."""
        for line in self._others:
            if line.origin.source in self.evidence.recognised:
                self.evidence.add_event("error.other", line.origin, line.number, line.text)
