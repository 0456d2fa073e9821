"""Remembers secret values, and finds them where they stand bare."""

import re
import threading
from collections.abc import Iterator
from urllib.parse import quote, unquote

from rankle.knowledge.secrets.names import is_odd, is_path
from rankle.knowledge.secrets.values import Span

_HEAD = 8
_LONGEST = 8 << 10
_MOST_HEADS, _MOST_FOR_A_HEAD, _FEW_HEADS = 20_000, 32, 100
# Masking a short word, a number or a path wherever it stands would ruin a report.
_TOO_COMMON = re.compile(r".{0,7}|[A-Z]?[a-z_]{0,11}|[\d.]{0,11}|--.*|.*\*\*\*.*", re.S)
_PARTS = re.compile(r"\\n|\n|; ?")


class Known:
    def __init__(self) -> None:
        self._by_head: dict[str, tuple[str, ...]] = {}
        """By their first characters, the longest first."""
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._by_head)

    def add(self, value: str, *, is_certain: bool) -> None:
        """A value that is not certain, as one read from text, is dropped when there are many."""
        value = value[:_LONGEST].strip()
        if is_path(value) or value in self._by_head.get(value[:_HEAD], ()):
            return
        # The lines of a key and the values of cookies are also echoed one by one.
        parts = [part.strip("\"' ") for part in _PARTS.split(value)]
        parts += [part.partition("=")[2] for part in parts]
        forms = {value, unquote(value), quote(value, safe="", errors="replace"), repr(value)[1:-1]}
        for form in forms | {part for part in parts if is_odd(part) and part[:5] != "-----"}:
            if _TOO_COMMON.fullmatch(form):
                continue
            with self._lock:
                alike = self._by_head.get(form[:_HEAD], ())
                has_room = len(alike) < _MOST_FOR_A_HEAD and len(self._by_head) < _MOST_HEADS
                if is_certain or has_room:
                    ordered = sorted({*alike, form}, key=len, reverse=True)
                    self._by_head[form[:_HEAD]] = tuple(ordered)

    def spans(self, text: str) -> Iterator[Span]:
        reached = 0
        for start in self._starts(text):
            for value in self._by_head[text[start : start + _HEAD]]:
                if start + len(value) > reached and (length := _length_at(text, start, value)):
                    reached = max(reached, start + length)
                    yield start, start + length
                    break

    def _starts(self, text: str) -> list[int]:
        heads = self._by_head
        if len(heads) > min(_FEW_HEADS, 2 * len(text)):
            return [at for at in range(len(text) - _HEAD + 1) if text[at : at + _HEAD] in heads]
        starts = []
        for head in tuple(heads):
            at = -1
            while (at := text.find(head, at + 1)) >= 0:
                starts.append(at)
        return sorted(starts)


def _length_at(text: str, start: int, value: str) -> int:
    """Also of a value that was cut short before it was known, or by whoever printed it."""
    if text.startswith(value, start):
        return len(value)
    piece = text[start : start + len(value) + 2]
    piece = piece.partition("...")[0].partition("…")[0].partition("\n")[0]
    return len(piece) if value.startswith(piece) and len(piece) >= _HEAD and is_odd(piece) else 0
