"""Where a value ends, in the quoting of Python, JSON and the shell."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

Span = tuple[int, int]

QUOTE = r"""\\{0,7}["'\0]"""
"""Escaped as often as it is nested. NUL stands around the words of a real command line."""
_OPENING = re.compile(r"""(?:[bBrRuUfF]{1,2}|\$)?(\\{0,7})("{3}|'{3}|["'`\0])""")
_WORD = re.compile(r"""(?:[^\s"'\0\\]|\\[^\s"'\0nrt\\]|\\ |\\\\(?![\\"']))+""")
_SYNTAX = re.compile(r"""[()\[\]{},;\n#]|\\{0,7}["']""")
_LONGEST_EXPRESSION = 600


class Literal(NamedTuple):
    start: int
    end: int
    after: int
    """Past its closing quote."""


@lru_cache(maxsize=128)
def _body(escapes: int, quote: str) -> re.Pattern[str]:
    if quote == "\0":
        return re.compile(r"[^\0]*")
    if len(quote) == 3:
        return re.compile(rf"(?s:.*?)(?={quote}|\Z)")
    if escapes:
        return re.compile(rf"[^\n\0]*?(?=(?<!\\)\\{{{escapes}}}{quote}|[\n\0]|\Z)")
    # The shell writes a quote inside quotes as '"'"'.
    return re.compile(rf"""(?:[^\\\n\0{quote}]+|\\[^\0]?|'"'"')*""")


def literal_at(text: str, position: int) -> Literal | None:
    """One that is never closed has been cut, and runs to the end of its line."""
    if text.startswith(nested := "'\"'\"'", position):
        start = position + len(nested)
        end = _end_of(_body(0, '"'), text, start)
        return Literal(start, end - text.endswith("'", start, end), end)
    if not (opening := _OPENING.match(text, position)):
        return None
    closing = opening[1] + opening[2]
    end = _end_of(_body(len(opening[1]), opening[2]), text, opening.end())
    return Literal(opening.end(), end, end + len(closing) * text.startswith(closing, end))


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def word_at(text: str, position: int) -> Span:
    """A command's argument, without its quotes."""
    if literal := literal_at(text, position):
        return literal.start, literal.end
    return position, _end_of(_WORD, text, position)


def literals_in(text: str, position: int) -> Iterator[Literal]:
    """Those of the expression that begins here. Its brackets may span lines."""
    depth, limit = 0, position + _LONGEST_EXPRESSION
    while mark := _SYNTAX.search(text, position, limit):
        position = mark.end()
        if literal := literal_at(text, mark.start()):
            yield literal
            position = literal.after
        elif mark[0] in "([{":
            depth += 1
        elif not depth:
            return
        elif mark[0] in ")]}":
            depth -= 1
