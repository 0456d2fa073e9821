"""Cuts a stream of text into blocks of whole lines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from rankle.readers.reader import BadInput
from rankle.readers.unwrapping.lines import COLOUR
from rankle.readers.unwrapping.pastes import mended
from rankle.readers.unwrapping.records import as_json_lines

LONGEST_LINE = 64 << 20
_END = 1 << 20
"""So much of a source's end is read closely, as the whole of a paste is."""
_LARGEST_DOCUMENT = 8 << 20


@dataclass(frozen=True)
class Block:
    data: bytes
    """Each of its lines ends in a line feed."""
    is_end: bool = False
    is_cut: bool = False
    """Its last line had no line end, so it may lack its own."""


def blocks_of(chunks: Iterable[bytes]) -> Iterator[Block]:
    """Raises `BadInput`, or what `chunks` raises, after giving what came before the trouble."""
    held, is_whole = b"", True
    try:
        for data in _whole_lines(_as_lines(iter(chunks))):
            if len(data) < _END:
                held += data
                if len(held) < 4 * _END:
                    continue
                held, data = b"", held
            if held:
                yield Block(_with_line_feeds(held))
            held, is_whole = data, False
    except Exception:
        yield from _ends(held, is_whole=is_whole)
        raise
    yield from _ends(held, is_whole=is_whole)


def _ends(data: bytes, *, is_whole: bool) -> Iterator[Block]:
    is_cut, data = not data.endswith((b"\n", b"\r")), _with_line_feeds(data)
    start = data.rfind(b"\n", 0, -_END) + 1
    if start:
        yield Block(data[:start])
    # A colour may begin in the middle of a trigger.
    end = COLOUR.sub("", data[start:].decode(errors="replace")).replace("\xa0", " ").encode()
    end = end.removesuffix(b"\n")
    is_paste = is_whole and not start and len(end) <= _END
    yield Block(mended(end) if is_paste else end + b"\n", is_end=True, is_cut=is_cut)


def _as_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A document of records gives one to a line: a small one by parsing, a large one by cutting."""
    head = next(chunks, b"")
    is_json = head[:200].lstrip(b"[ \r\n\t").startswith(b"{")
    if not (is_json or b"," in head[:200].partition(b"\n")[0]):
        return chain([head], chunks)
    return _document(head, chunks, is_json=is_json)


def _document(head: bytes, chunks: Iterator[bytes], *, is_json: bool) -> Iterator[bytes]:
    try:
        while len(head) <= _LARGEST_DOCUMENT and (chunk := next(chunks, b"")):
            head += chunk
    except Exception:
        yield head
        raise
    if len(head) <= _LARGEST_DOCUMENT:
        yield as_json_lines(head) or head
    elif is_json and b"\n" not in head[:_END]:
        for chunk in chain([head], chunks):
            yield chunk.replace(b"},{", b"}\n{").replace(b"}, {", b"}\n{")
    else:
        yield from chain([head], chunks)


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished: list[bytes | memoryview] = []
    length = 0
    try:
        for chunk in chunks:
            # A carriage return at the very end may be the first half of CRLF.
            last = chunk.rfind(b"\n")
            if cut := max(last, chunk.rfind(b"\r", max(last, 0), -1)) + 1:
                yield b"".join([*unfinished, memoryview(chunk)[:cut]])
                unfinished, length, chunk = [], 0, chunk[cut:]
            unfinished.append(chunk)
            if (length := length + len(chunk)) > LONGEST_LINE:
                raise BadInput(f"has a line longer than {LONGEST_LINE >> 20} MB")
    except Exception:
        yield b"".join(unfinished)[:_END]
        raise
    yield b"".join(unfinished)


def _with_line_feeds(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    if b"\r\n" in data[:4096] or (len(data) <= _END and b"\r\n" in data):
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
    return data.replace(b"\r", b"\n")
