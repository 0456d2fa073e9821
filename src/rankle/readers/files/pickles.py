"""Unpickles plain data, and nothing else.

Refusing globals is not enough. A few bytes can make the unpickler allocate gigabytes for its memo,
or hash a tuple that holds itself 2**100 times. So the operations are checked first, and every tuple
is turned into a list, which cannot be a key. The work is then left to the fast unpickler.
"""

import io
import pickle
import re
from dataclasses import dataclass
from typing import IO, Any, NoReturn

from rankle.model.snapshot import GapKind
from rankle.readers.reader import BadInput

LARGEST_PICKLE = 64 << 20
MOST_OBJECTS = 3_000_000
"""Of containers, and of strings."""
_DEEPEST_CUT = 16

# The operations that need no attention; `pickletools` describes them. The repeat is bounded
# because the matcher keeps a note for each round.
_PLAIN_RUN = re.compile(
    rb"(?:[hqK].|[]}(easuN\x88\x89\x94]|j....|r..[\x00-\x3f]\x00|M..|J....|G.{8}|\x80[\x02-\x05]"
    rb"|\x8a(?:" + b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(10)) + rb")){0,4096}",
    re.DOTALL,
)
_LENGTH_BYTES = {b"X": 4, b"\x8c": 1, b"\x8d": 8, b"B": 4, b"C": 1}
_TUPLES = (b")", b"t", b"\x85", b"\x86", b"\x87")
_RUNS_CODE = b"c\x93iobR\x81\x92\x82\x83\x84PQ"
_WITH_OPERAND = b"hqKjrMJG\x80\x8a"
_LONGEST_OPERATION = 11
_FRAME_BYTES = 9


@dataclass(frozen=True)
class Cut:
    """What a pickle had built when it broke off."""

    levels: list[list[object]]
    """For each container that was still open, outermost first, the items that were to go in."""


class _WithoutGlobals(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("globals are refused")


class _Unpickler(_WithoutGlobals):
    def persistent_load(self, items: Any) -> list[object]:
        return list(items)


def is_pickle(head: bytes) -> bool:
    return head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")


def load_unchecked(file: IO[bytes]) -> object:
    """It runs no code, but may take any time and memory, and raise anything."""
    return _WithoutGlobals(file).load()


def load_plain(data: bytes) -> object:
    """The pickled value, with lists for tuples, or a `Cut`. Raises `BadInput`."""
    if len(data) > LARGEST_PICKLE:
        raise BadInput(f"is a pickle larger than {LARGEST_PICKLE >> 20} MB, the limit for one")
    operations, is_whole = _checked(data)
    if is_whole:
        return _load(operations + pickle.STOP)
    # Each LIST gathers what lies above one open mark; ours make up the number.
    level = _load(
        pickle.MARK * _DEEPEST_CUT + operations + pickle.LIST * _DEEPEST_CUT + pickle.STOP
    )
    levels: list[list[object]] = []
    while isinstance(level, list) and level and len(levels) < _DEEPEST_CUT:
        levels.append(level)
        level = level[-1]
    return Cut(levels)


def _load(operations: bytes) -> object:
    try:
        # Without a buffer to look ahead in, it would call `read` for every operation.
        return _Unpickler(io.BufferedReader(io.BytesIO(operations))).load()
    except (pickle.UnpicklingError, ValueError, TypeError, LookupError, AttributeError, EOFError):
        raise BadInput("is a damaged pickle") from None


def _checked(data: bytes) -> tuple[bytes, bool]:
    """The whole operations, made safe, and whether the last was reached."""
    containers = data.count(pickle.EMPTY_LIST) + data.count(pickle.EMPTY_DICT)
    safe, copied, at = bytearray(), 0, 0
    for _ in range(MOST_OBJECTS if containers < MOST_OBJECTS else 0):
        run = _PLAIN_RUN.match(data, at)
        start, at = at, run.end() if run else at
        code = data[at : at + 1]
        if width := _LENGTH_BYTES.get(code):
            end = at + 1 + width + int.from_bytes(data[at + 1 : at + 1 + width], "little")
            if end > len(data):
                return bytes(safe + data[copied:at]), False
            at = end
        elif code in _TUPLES:
            at += 1
            safe += data[copied:at] + pickle.BINPERSID
            copied = at
        elif code == pickle.FRAME:
            # Frames are optional, and their lengths no longer hold.
            safe += data[copied:at]
            copied = at = min(at + _FRAME_BYTES, len(data))
        elif at == start:
            _refuse_unless_end(data[at : at + _LONGEST_OPERATION])
            return bytes(safe + data[copied:at]), code == pickle.STOP
    raise BadInput(f"is a pickle of more than {MOST_OBJECTS:,} objects, the limit for one")


def _refuse_unless_end(rest: bytes) -> None:
    # A file that was being written when its host went down may end in zeros.
    if rest[:1] in (b"", b"\0", pickle.STOP):
        return
    if rest[0] in _RUNS_CODE:
        why = "is a pickle that would run code, which no recorder dump does"
        raise BadInput(why, GapKind.UNRECOGNISED)
    if rest[0] not in _WITH_OPERAND or len(rest) == _LONGEST_OPERATION:
        raise BadInput("is a pickle that is damaged, or holds more than plain data")
