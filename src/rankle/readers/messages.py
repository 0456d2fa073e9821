"""Readers for messages that fit on one line, driven by a table."""

import re
from dataclasses import dataclass
from typing import ClassVar

from rankle.readers.evidence import Evidence
from rankle.readers.progress import note_bars
from rankle.readers.reader import Line, TextReader

RANK = r"\d{1,7}(?!\d)"
NUMBER = r"\d{1,20}(?!\d)"
VERSION = r"(?P<version>\d{1,3}\.\d{1,3}\.\d{1,3})"
_MOST_LOOKS = 8


def pattern(text: str) -> re.Pattern[str]:
    """Pastes change case and double spaces, so a space stands for one or a few."""
    return re.compile(text.replace(" ", r"(?:\s{1,4})"), re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Message:
    kind: str
    trigger: str
    pattern: re.Pattern[str]
    """Its named groups become the event's fields."""
    once: bool = False
    """Only that it occurs matters, and it may occur on every line."""


def message(kind: str, trigger: str, text: str = "", *, once: bool = False) -> Message:
    """`text` is the pattern, if there is more to the message than its literal `trigger`."""
    text = text or re.escape(trigger).replace("\\ ", " ")
    return Message(kind, trigger.lower(), pattern(text), once)


class MessageReader(TextReader):
    messages: ClassVar[tuple[Message, ...]]
    timeouts: ClassVar[tuple[str, ...]] = ()
    """The kinds near which progress bars are looked for."""
    package: ClassVar[str] = ""
    """Whose version a message gives, if its pattern has the group `version`."""

    def __init_subclass__(cls) -> None:
        cls.triggers = tuple(dict.fromkeys(each.trigger for each in cls.messages))

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._open = list(self.messages)
        self._looks = 0

    def read(self, line: Line) -> int:
        # The raw line, because some messages begin with what looks like a launcher's prefix.
        lowered = line.raw.lower()
        for each in [each for each in self._open if each.trigger in lowered]:
            for match in each.pattern.finditer(line.raw):
                self.found(each.kind, match, line)
                if each.kind in self.timeouts and self._looks < _MOST_LOOKS:
                    self._looks += 1
                    note_bars(line, self.evidence)
                if each.once:
                    self._open.remove(each)
                    break
        return 0

    def found(self, kind: str, match: re.Match[str], line: Line) -> None:
        text, fields = line.raw[match.start() :], match.groupdict()
        if self.package and "version" in fields:
            self.evidence.speaker(line.origin).versions[self.package] = fields["version"]
        else:
            self.evidence.add_event(kind, line.origin, line.number, text, **fields)
