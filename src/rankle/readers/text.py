"""Streams text past the readers. Only lines that hold a trigger are ever decoded."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from ahocorasick_rs import BytesAhoCorasick, Implementation

from rankle.readers.evidence import Evidence
from rankle.readers.prefixes import origin_of, split_prefixes
from rankle.readers.reader import BadInput, Line, TextReader, from_frameworks

LONGEST_LINE = 64 << 20
_LONGEST_KEPT = 16 << 10
"""Of a longer line, only this much around its trigger is read."""
_LOOK_BACK = 32 << 10
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]|\x1b\(B|\xef\xbb\xbf")
_USUAL_WIDTHS = range(60, 241)
_LARGEST_PASTE = 1 << 20


class Scanner:
    """Finds the triggers of these readers, and of every framework's, in one pass."""

    def __init__(self, own: Sequence[type[TextReader]]) -> None:
        offered = from_frameworks("TEXT_READERS", _with_triggers)
        kinds = [*((None, _with_triggers(kind)) for kind in own), *offered]
        self.frameworks = [framework for framework, _ in kinds]
        self.kinds = [kind for _, (kind, _) in kinds]
        triggers = [(text, n) for n, (_, (_, texts)) in enumerate(kinds) for text in texts]
        self.owners = [n for _, n in triggers]
        """For each trigger, the number of its reader."""
        patterns = [text for text, _ in triggers]
        self.searcher = BytesAhoCorasick(patterns, implementation=Implementation.DFA)

    def read(self, chunks: Iterable[bytes], source: str, evidence: Evidence) -> None:
        """`chunks` are UTF-8. Raises `BadInput`, after keeping what came before the trouble."""
        scan = _Scan(self, source, evidence)
        try:
            for block in _whole_lines(chunks):
                scan.take(block)
        finally:
            scan.finish()


def _with_triggers(kind: type[TextReader]) -> tuple[type[TextReader], list[bytes]]:
    if isinstance(kind.triggers, str) or not all(kind.triggers):
        raise TypeError("triggers must be a tuple of texts, none of them empty")
    return kind, [text.encode().lower() for text in kind.triggers]


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished: list[bytes] = []
    length, is_paste = 0, True
    try:
        for chunk in chunks:
            # A carriage return at the very end may be the first half of CRLF.
            cut = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
            is_paste = is_paste and length + len(chunk) < _LARGEST_PASTE
            if cut and not is_paste:
                yield _clean(b"".join([*unfinished, chunk[:cut]]))
                unfinished, length, chunk = [], 0, chunk[cut:]
            unfinished.append(chunk)
            if (length := length + len(chunk)) > LONGEST_LINE:
                raise BadInput(f"has a line longer than {LONGEST_LINE >> 20} MB")
    except Exception:
        yield _clean(b"".join(unfinished)[:_LARGEST_PASTE] + b"\n")
        raise
    rest = _clean(b"".join(unfinished) + b"\n")
    yield _unwrap(rest) if is_paste else rest


def _clean(block: bytes) -> bytes:
    if b"\x1b" in block or b"\xef\xbb\xbf" in block:
        block = _COLOUR.sub(b"", block)
    if b"\r" in block:
        block = (
            re.sub(rb"\r+\n", b"\n", block) if b"\r\r" in block else block.replace(b"\r\n", b"\n")
        )
        block = block.replace(b"\r", b"\n")
    return block.replace(b"\xc2\xa0", b" ") if b"\xc2\xa0" in block else block


def _unwrap(paste: bytes) -> bytes:
    """Joins lines that a terminal broke: many have its exact width, and none is wider."""
    lines = paste.decode(errors="replace").split("\n")
    widths = Counter(map(len, lines))
    width = max(widths)
    full = [line for line in lines if len(line) == width]
    nearly = sum(widths[width - less] for less in (1, 2, 3))
    # Rules and repeated lines of one length are no sign of it.
    varied = len({re.sub(r"\d", "", line) for line in full if len(set(line)) > 3}) >= 2
    if width not in _USUAL_WIDTHS or not varied or len(full) <= nearly:
        return paste
    return "".join(line if len(line) == width else line + "\n" for line in lines).encode()


class _Scan:
    def __init__(self, scanner: Scanner, source: str, evidence: Evidence) -> None:
        self._scanner, self._base, self._evidence = scanner, origin_of(source), evidence
        self._readers: dict[int, TextReader] = {}
        self._wanted: dict[int, int] = {}
        self._number = 0
        self._earlier = b""

    def take(self, block: bytes) -> None:
        hits = self._scanner.searcher.find_matches_as_indexes(block.lower(), overlapping=True)
        position = index = 0
        while position < len(block) and (self._wanted or index < len(hits)):
            start = position if self._wanted else block.rfind(b"\n", 0, hits[index][1]) + 1
            end = block.find(b"\n", start) + 1 or len(block)
            called, focus = set(self._wanted), start
            if index < len(hits) and hits[index][1] < end:
                focus = hits[index][1]
            while index < len(hits) and hits[index][1] < end:
                called.add(self._scanner.owners[hits[index][0]])
                index += 1
            self._number += block.count(b"\n", position, start) + 1
            low = start if focus - start < _LONGEST_KEPT // 2 else focus - 400
            raw = block[low : min(end - 1, low + _LONGEST_KEPT)]
            self._give(raw, called, partial(_lines_above, self._earlier, block, start))
            position = end
        self._number += block.count(b"\n", position)
        self._earlier = block[-_LOOK_BACK:]

    def _give(self, raw: bytes, called: set[int], before: Callable[..., list[str]]) -> None:
        whole = raw.decode(errors="replace").rstrip()
        text, origin = split_prefixes(whole, self._base)
        line = Line(text, whole, self._number, origin, before)
        for number in sorted(called):
            try:
                if number not in self._readers:
                    self._readers[number] = self._scanner.kinds[number](self._evidence)
                left = max(self._readers[number].read(line) or 0, self._wanted.get(number, 1) - 1)
            except Exception as error:
                left = 0
                self._evidence.note_failure(self._scanner.frameworks[number], error)
            if left:
                self._wanted[number] = left
            else:
                self._wanted.pop(number, None)

    def finish(self) -> None:
        for number in sorted(self._readers):
            try:
                self._readers[number].finish()
            except Exception as error:
                self._evidence.note_failure(self._scanner.frameworks[number], error)


def _lines_above(earlier: bytes, block: bytes, start: int, size: int = _LOOK_BACK) -> list[str]:
    text = block[start - size : start] if start >= size else earlier[-size:] + block[:start]
    return text.decode(errors="replace").split("\n")[-2::-1]
