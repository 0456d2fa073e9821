"""Learns the prefixes that no pattern lists, from lines whose own beginning is known."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rankle.readers.times import MONTH

_ANCHOR = re.compile(
    r'(?:  )?(?<!\(Python\) )(?<!\(C\) )File "[^"]{1,400}", line \d'
    r"|\[rank\d{1,7}\]:|(?<![\w\[])[IWEF]\d{4} \d\d:\d\d:\d\d"
    r"|(?<![\w.-])[\w.-]{1,100}:\d+:\d+ \[\d+\] |(?:\[ *\d+\.\d{6}\] )?NVRM: "
    r"|terminate called |  what\(\):|(?<!\S)#\d{1,3} +0x"
    r"|(?P<weak>Traceback \(most recent|Fatal Python error)"
)
"""A logger may prefix only the first line of a traceback, so that one teaches nothing alone."""
_LEVEL = r"(?i:debug|info|warn(?:ing)?|error|err|critical|fatal|notice|std(?:out|err)|out)"
_TOKEN = re.compile(
    rf"(?P<level>\b{_LEVEL}\b)|(?P<glog>\b[IWEF]\d{{3,8}}\b)"
    rf"|(?P<calendar>\b(?:{MONTH}(?= +\d|[-/]\d{{4}})|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|[AP]M)\b))"
    r"|(?P<place>[\w/.-]+\.(?:py|cc|cpp|go):\d+)|(?P<time>\d+(?:(?:[-/:.,T]|\+(?=\d\d))\d+)+Z?)"
    r"|(?P<number>\d+(?![a-z\d]))|(?P<name>[a-z]*\d[a-z\d]*)|(?P<space>[ \t]+)|[A-Za-z]+|."
)
_SHAPES = {
    "level": _LEVEL,
    "glog": r"[IWEF]\d{3,8}",
    "calendar": r"[A-Z][A-Za-z]{1,8}",
    "place": r"[\w/.-]+:\d+",
    "time": r"\d[-\d/:.,T+]*Z?",
    "number": r"(\d+)",
    "name": r"([a-z]*\d[a-z\d]*)",
    "space": r"[ \t]+",
}
_RANK = re.compile(r"(?i)(?<!local[ _-])(?<!node[ _-])(?<![a-z])rank[ =:_#-]{0,2}(\d{1,7})\b")
_PID = re.compile(r"\bpid[ =:]{1,2}(\d{1,9})\b")
_HOST = re.compile(r"\s*([A-Za-z][\w.-]*\d[\w.-]*|\d+(?:\.\d+){3}): $")
_LONGEST_PREFIX = 300
_MOST_PREFIXES = 256


@dataclass(frozen=True)
class Learnt:
    pattern: re.Pattern[str]
    words: str
    """Those that are the same on each line."""
    stable: tuple[int, ...]
    """The groups that tell writers apart. The others count lines, or time."""
    is_anonymous: bool

    def fields(self, match: re.Match[str]) -> dict[str, str]:
        """As the groups of a listed prefix would give them."""
        if self.is_anonymous:
            return {}
        found = {"stream": " ".join([self.words, *(match[n] for n in self.stable)]).strip()}
        for name, shape in (("rank", _RANK.search), ("pid", _PID.search), ("host", _HOST.match)):
            if value := shape(match[0]):
                found[name] = value[1]
        return found


def learn(texts: Sequence[str], known: list[Learnt]) -> bool:
    """`texts` follow each other, and have lost the prefixes that are known. Adds to those."""
    anchors = ((text, _ANCHOR.search(text, 0, _LONGEST_PREFIX + 450)) for text in texts)
    shapes: dict[str, list[tuple[str, bool]]] = {}
    for text, anchor in anchors:
        prefix = text[: anchor.start()] if anchor else ""
        if anchor and prefix.strip(" \t|+") and len(prefix) <= _LONGEST_PREFIX:
            shapes.setdefault(_shape(prefix), []).append((prefix, bool(anchor["weak"])))
    before, taken = len(known), {each.pattern.pattern for each in known}
    for shape, seen in shapes.items():
        is_confirmed = len(seen) > 1 and not all(is_weak for _, is_weak in seen)
        if is_confirmed and shape not in taken and len(known) < _MOST_PREFIXES:
            known.append(_learnt(re.compile(shape), seen[0][0], texts))
    return len(known) > before


def _shape(prefix: str) -> str:
    """It takes one space at its end, since the line's own indentation may follow."""
    body = prefix.rstrip(" \t")
    parts = (
        _SHAPES.get(t.lastgroup or "") or re.escape(t[0]) for t in _TOKEN.finditer(body.strip())
    )
    end = prefix[len(body) :][:1]
    return rf"\s*{''.join(parts)}" + (rf"(?:{end}|$)" if end else "")


def _learnt(pattern: re.Pattern[str], example: str, texts: Iterable[str]) -> Learnt:
    tokens = list(_TOKEN.finditer(example.strip()))
    rows = [match.groups() for match in map(pattern.match, texts) if match]
    columns = enumerate(zip(*rows, strict=True), 1)
    stable = tuple(n for n, values in columns if 2 * len(set(values)) <= max(len(rows), 2))
    words = " ".join(t[0] for t in tokens if not t.lastgroup and t[0].isalpha())
    return Learnt(pattern, words, stable, is_anonymous=tokens[0].lastgroup == "glog")
