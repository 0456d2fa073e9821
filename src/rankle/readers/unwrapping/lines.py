"""From a line as it is stored to the job's own lines, each with its time and its writer."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from rankle.readers.evidence import Origin
from rankle.readers.learnt_prefixes import Learnt, learn
from rankle.readers.prefixes import split_prefixes
from rankle.readers.unwrapping.pastes import unescaped
from rankle.readers.unwrapping.records import Records

COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\(B|\ufeff")
_NESTED_PREFIXES = 3


class Stored(NamedTuple):
    """One of the job's lines, out of its record but still behind its prefixes."""

    raw: str
    origin: Origin
    when: str


class Unwrapper:
    """One for each source."""

    def __init__(self, base: Origin) -> None:
        self.base = base
        self._records = Records()
        self._learnt: list[Learnt] = []

    def lines(self, stored: bytes) -> list[Stored]:
        text, origin, when = stored.decode(errors="replace"), self.base, ""
        if '"' in text:
            record = self._records.decode(text)
            text, when = record.text, record.when
            if record.host or record.stream or record.rank is not None:
                rank = origin.rank if record.rank is None else record.rank
                stream = record.stream or record.host
                origin = replace(origin, rank=rank, host=record.host, stream=stream)
            text = unescaped(text)
        if "\x1b" in text or not text.isascii():
            # JSON may spell half of a character, which nothing could print or save.
            text = COLOUR.sub("", text).replace("\xa0", " ").encode(errors="replace").decode()
        return [Stored(each.rstrip(), origin, when) for each in text.split("\n")]

    def split(self, line: Stored) -> tuple[str, Origin]:
        return split_prefixes(line.raw, line.origin, self._learnt)

    def without_learnt(self, raw: str) -> str:
        """For those who look at other lines, and know only the listed prefixes."""
        text = split_prefixes(raw, self.base, self._learnt)[0] if self._learnt else raw
        return raw if text == raw or text == split_prefixes(raw, self.base)[0] else text

    def study(self, stored: Iterable[bytes]) -> None:
        lines = [line for each in stored for line in self.lines(each)]
        for _ in range(_NESTED_PREFIXES):
            if not learn([self.split(line)[0] for line in lines], self._learnt):
                break
