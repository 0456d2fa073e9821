"""Text in any of the encodings that logs come in, as UTF-8."""

import codecs
import itertools
import re
from collections.abc import Iterator

from charset_normalizer import from_bytes

from rankle.model.snapshot import GapKind
from rankle.readers.reader import BadInput

_SAMPLE = 4096
_MARKED, _UNMARKED = ["utf_16", "utf_32"], ["utf_16_le", "utf_16_be"]
_MOST_MESS = 2
"""Colours score up to this. A file with a third of it zeroed, as happens on NFS, scores more."""
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")


def as_utf8(head: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """Only wide encodings are converted: what readers look for is ASCII in every other one.

    Raises `BadInput` if it is no text.
    """
    sample = head[: min(len(head) // 4 * 4, _SAMPLE)]
    # Given the choice, the library takes one ordinary log in twenty for Chinese in UTF-16.
    candidates = _MARKED + _UNMARKED * (sample.count(0) > len(sample) // 3)
    wide = from_bytes(sample, 1, _SAMPLE, _MOST_MESS, cp_isolation=candidates).best()
    if wide:
        texts = codecs.iterdecode(itertools.chain([head], rest), wide.encoding, "replace")
        return (text.encode() for text in texts)
    if len(_CONTROL.findall(sample)) > len(sample) // 30 or not head.strip(b"\0"):
        raise BadInput("is a binary file of no kind that Rankle knows", GapKind.UNRECOGNISED)
    return itertools.chain([head.removeprefix(codecs.BOM_UTF8)], rest)
