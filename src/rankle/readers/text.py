"""Streams text past the readers. Only lines that hold a trigger are ever decoded and unwrapped."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import hyperscan

from rankle.readers.blocks import Block, blocks_of
from rankle.readers.evidence import Evidence
from rankle.readers.prefixes import origin_of
from rankle.readers.reader import Line, TextReader, from_frameworks
from rankle.readers.times import time_in
from rankle.readers.unwrapping.lines import Stored, Unwrapper

_LONGEST_KEPT = 16 << 10
"""Of a longer line that is no record, only this much around its trigger is read."""
_LONGEST_RECORD = 1 << 20
_LOOK_BACK = 32 << 10
_STUDIED = 8 << 10
_MOST_STUDIES = 400
_DENSE_SAMPLE, _DENSE = 128 << 10, 8
_DENSE_BLOCKS_READ = 2


class Scanner:
    """Finds the triggers of these readers, and of every framework's, in one pass."""

    def __init__(self, own: Sequence[type[TextReader]]) -> None:
        offered = from_frameworks("TEXT_READERS", _checked)
        kinds = [*((None, kind) for kind in own), *offered]
        self.frameworks = [framework for framework, _ in kinds]
        self.kinds = [kind for _, kind in kinds]
        self._searchers: dict[tuple[bool, int | None], hyperscan.Database] = {}

    def read(self, chunks: Iterable[bytes], source: str, evidence: Evidence) -> None:
        """`chunks` are UTF-8. Raises `BadInput`, after keeping what came before the trouble."""
        scan = _Scan(self, source, evidence)
        try:
            for block in blocks_of(chunks):
                scan.take(block)
        finally:
            scan.finish()

    def hits(self, block: Block, skimmer: int | None) -> list[tuple[int, int]]:
        """Where each trigger ends, and the number of its reader."""
        if (key := (block.is_end, skimmer)) not in self._searchers:
            triggers = [
                (text.encode(), number)
                for number, kind in enumerate(self.kinds)
                for text in (*kind.triggers, *kind.faint_triggers * block.is_end)
                if number != skimmer or text != kind.bulk_trigger.lower()
            ]
            self._searchers[key] = hyperscan.Database()
            self._searchers[key].compile(
                [text for text, _ in triggers],
                [number for _, number in triggers],
                flags=hyperscan.HS_FLAG_CASELESS,
                literal=True,
            )
        found: list[tuple[int, int]] = []
        self._searchers[key].scan(block.data, lambda n, _, end, *__: found.append((end - 1, n)))
        return sorted(found)


def _checked(kind: type[TextReader]) -> type[TextReader]:
    for texts in (kind.triggers, kind.faint_triggers):
        if isinstance(texts, str) or not all(text.encode() for text in texts):
            raise TypeError("triggers must be a tuple of texts, none of them empty")
    return kind


class _Scan:
    def __init__(self, scanner: Scanner, source: str, evidence: Evidence) -> None:
        self._scanner, self._source, self._evidence = scanner, source, evidence
        self._unwrapper = Unwrapper(origin_of(source))
        self._readers: dict[int, TextReader] = {}
        self._wanted: dict[int, int] = {}
        self._dense: deque[tuple[Block, int]] = deque()
        self._number = self._studies = 0
        self._earlier = b""

    def take(self, block: Block) -> None:
        """Of a run of blocks that are full of one reader's lines, all but the last are skimmed."""
        skimmer = self._skimmer_of(block) if self._number else None
        if skimmer is not None:
            self._dense.append((block, skimmer))
            if len(self._dense) > _DENSE_BLOCKS_READ:
                self._read(*self._dense.popleft())
            return
        while self._dense:
            self._read(self._dense.popleft()[0], None)
        self._read(block, None)

    def _skimmer_of(self, block: Block) -> int | None:
        for number, kind in () if block.is_end else enumerate(self._scanner.kinds):
            trigger = kind.bulk_trigger.encode()
            if trigger and block.data.count(trigger, 0, _DENSE_SAMPLE) > _DENSE:
                return number
        return None

    def _read(self, block: Block, skimmer: int | None) -> None:
        data, hits = block.data, self._scanner.hits(block, skimmer)
        if not self._number:
            self._date(data[:_LOOK_BACK].split(b"\n"))
        position = index = studied = 0
        while position < len(data) and (self._wanted or index < len(hits)):
            start = position if self._wanted else data.rfind(b"\n", 0, hits[index][0]) + 1
            end = data.find(b"\n", start) + 1 or len(data)
            called, focus = set(), start
            if index < len(hits) and hits[index][0] < end:
                focus = hits[index][0]
            while index < len(hits) and hits[index][0] < end:
                called.add(hits[index][1])
                index += 1
            if called and start >= studied and self._is_worth_study(block, start, end):
                studied = start + _STUDIED // 2
                around = data[max(0, start - _STUDIED // 8) : end + _STUDIED][:_LONGEST_RECORD]
                self._unwrapper.study(around.split(b"\n"))
            self._number += _count_lines(data, position, start)
            stored = data[start : end - 1]
            if len(stored) > (_LONGEST_RECORD if stored.endswith(b"}") else _LONGEST_KEPT):
                low = 0 if focus - start < _LONGEST_KEPT // 2 else focus - start - 400
                stored = stored[low : low + _LONGEST_KEPT]
            above = partial(self._lines_above, self._earlier, data, start)
            self._give(stored, called, above, is_cut=block.is_cut and end == len(data))
            position = end
        self._number += _count_lines(data, position, len(data))
        self._earlier = data[-_LOOK_BACK:]
        if skimmer is not None:
            self._guarded(skimmer, lambda reader: reader.skim(data))
        if block.is_end:
            self._date(reversed(self._earlier.split(b"\n")))

    def _is_worth_study(self, block: Block, start: int, end: int) -> bool:
        """A study is slow, so the middle of a large log gets one only at a traceback."""
        if block.is_end:
            return True
        is_worth = self._studies < 4 or block.data.find(b"Traceback (", start, end) >= 0
        self._studies += is_worth
        return is_worth and self._studies < _MOST_STUDIES

    def _date(self, stored: Iterable[bytes]) -> None:
        lines = (line for each in stored for line in self._unwrapper.lines(each[:_LONGEST_KEPT]))
        times = (line.when or time_in(line.raw[:200]) for line in lines)
        self._evidence.runs.date(self._source, next(filter(None, times), ""))

    def _give(
        self, stored: bytes, called: set[int], above: Callable[..., list[str]], *, is_cut: bool
    ) -> None:
        lines = self._unwrapper.lines(stored)
        for index, each in enumerate(lines):
            self._number += 1
            before = partial(_within_record, lines, index, above) if index else above
            text, origin = self._unwrapper.split(each)
            if (run := self._evidence.runs.current(self._source)) != origin.source:
                origin = replace(origin, source=run)
            line = Line(text, each.raw, self._number, origin, before, each.when, is_cut)
            self._evidence.reading = line
            callers = called if len(lines) == 1 else {n for n in called if self._calls(n, each)}
            for number in sorted(callers | self._wanted.keys()):
                left = self._guarded(number, lambda reader: reader.read(line))  # noqa: B023
                if left := max(left or 0, self._wanted.pop(number, 1) - 1):
                    self._wanted[number] = left
        self._evidence.reading = None

    def _calls(self, number: int, line: Stored) -> bool:
        kind, lowered = self._scanner.kinds[number], line.raw.lower()
        return any(each.lower() in lowered for each in (*kind.triggers, *kind.faint_triggers))

    def _guarded(self, number: int, use: Callable[[TextReader], int | None]) -> int | None:
        try:
            if number not in self._readers:
                self._readers[number] = self._scanner.kinds[number](self._evidence)
            return use(self._readers[number])
        except Exception as error:
            self._evidence.note_failure(self._scanner.frameworks[number], error)
            return None

    def finish(self) -> None:
        for number in sorted(self._readers):
            self._guarded(number, lambda reader: reader.finish())

    def _lines_above(
        self, earlier: bytes, data: bytes, start: int, size: int = _LOOK_BACK
    ) -> list[str]:
        text = data[start - size : start] if start >= size else earlier[-size:] + data[:start]
        unwrapper = self._unwrapper
        lines = (line for each in text.split(b"\n")[:-1] for line in unwrapper.lines(each))
        return [unwrapper.without_learnt(line.raw) for line in lines][::-1]


def _within_record(
    lines: list[Stored], index: int, above: Callable[..., list[str]], *size: int
) -> list[str]:
    return [*(line.raw for line in reversed(lines[max(0, index - 400) : index])), *above(*size)]


def _count_lines(data: bytes, start: int, end: int) -> int:
    # `replace` finds a byte with memchr, at twice the speed of `count`.
    return end - start - len(data[start:end].replace(b"\n", b""))
