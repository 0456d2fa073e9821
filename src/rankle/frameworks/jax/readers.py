"""The coordination service's errors, which list the processes at fault, one to a line."""

import re

from rankle.readers.evidence import Evidence, Origin
from rankle.readers.reader import Line, TextReader

_HEADING = re.compile(r"(?P<silent>\(stopped sending heartbeats\)):|imed out task names:")
_TASK = re.compile(r"\s*(?:/job:\w+/replica:\d+/task:)?(\d{1,7})\s*$|.*?/task:(\d{1,7})\b")
_FOLLOW = 8


class CoordinatorReader(TextReader):
    triggers = ("stopped sending heartbeats", "imed out task names:")

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._lists: dict[Origin, tuple[str, Line]] = {}

    def read(self, line: Line) -> int:
        text = line.text
        if heading := _HEADING.search(text):
            self._lists[line.origin] = "jax.silent" if heading["silent"] else "jax.late", line
            if not (text := text[heading.end() :].strip()):
                return _FOLLOW
        if line.origin not in self._lists:
            return 0
        if not (task := _TASK.match(text)):
            del self._lists[line.origin]
            return 0
        kind, first = self._lists[line.origin]
        words = first.text[max(first.text.find("UNAVAILABLE"), first.text.find("DEADLINE"), 0) :]
        self.evidence.add_event(kind, line.origin, first.number, words, member=task[1] or task[2])
        return _FOLLOW


TEXT_READERS = (CoordinatorReader,)
