"""What launchers, log collectors and people put in front of a line, and above a stack."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

from rankle.model.snapshot import LARGEST_WORLD
from rankle.readers.evidence import Origin
from rankle.readers.learnt_prefixes import Learnt
from rankle.readers.reader import from_frameworks
from rankle.readers.times import MONTH

_NUMBER = r"\d{1,7}"
_PREFIXES = (
    r">(?: |$|(?=>))",
    # A library's own timestamp goes just the same, unless a level and a line number follow it.
    r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
    r"(?:\]:? ?| (?!\w \S+:\d+\]))",
    r"\[?\d\d:\d\d:\d\d(?:[.,]\d+)?\]? ",
    rf"\[rank ?(?P<rank>{_NUMBER})\](?:: ?| )",
    r"\[(?P<stream>pod/[^\]]+)\] ",
    # A container's runtime, Compose, and the journal, whose time may have gone already.
    r"std(?:out|err) [FP](?: |$)",
    r"(?P<stream>[a-z][\w.-]{0,80}[-_]\d{1,5}) +\|(?: |$)",
    rf"(?:{MONTH} [ \d]\d \d\d:\d\d:\d\d(?:\.\d+)? )?(?P<host>[\w.-]{{1,100}}) "
    r"(?:kernel|[\w./-]{1,60}\[\d{1,9}\]):(?: |$)",
    # pytest's mark for the lines of an error.
    r"E(?:   |$)",
)
_FIELDS = ("rank", "local_rank", "task", "tag", "stream", "host", "pid")
_FIELD = re.compile(rf"\(\?P<({'|'.join(_FIELDS)})>")
_PROGRESS_BAR = re.compile(
    r"^.{0,400}?(?:it|examples|[kMG]?B|batch|step)/s[^\[\]]{0,200}\]|^.{0,400}?s/it[^\[\]]{0,200}\]"
)
_RANKS = r"(?:(?<!local[ _-])(?<!local)(?<!node[ _-])(?<![a-z])(?:ranks?|workers?))[ _=#:-]{0,3}"
_LABEL = re.compile(
    rf"(?:{_RANKS}|^TP ?)({_NUMBER}(?:\s*(?:-|\u2013|to|,|/|&|and|, and)\s*{_NUMBER})*)(?!\w)",
    re.IGNORECASE,
)
_IN_NAME = re.compile(rf"{_RANKS}({_NUMBER})(?!\d)", re.IGNORECASE)
_TASK_IN_NAME = re.compile(r"(?<![a-z])task[_-]?(\d{1,5})(?!\d)")
_LOG_LINE = re.compile(
    r"(?i:\b(step|epoch|loss|iter\w*)\b)|\b(INFO|WARN\w*|DEBUG|ERROR)\b|^\[?[IWE]\d{3}"
)
_THE_OTHERS = re.compile(
    r"\b(other|remaining|rest of the|another) (ranks?|workers?)\b", re.IGNORECASE
)
_NOBODY = Origin("")
_LONGEST_LABEL = 72
_MOST_LABELLED = 4096


@cache
def _prefix() -> re.Pattern[str]:
    """All in one. A group's name may stand only once, so each gets a number."""
    patterns = [*(text for _, text in from_frameworks("LINE_PREFIXES", _checked)), *_PREFIXES]
    numbered = (_FIELD.sub(rf"(?P<\1_{n}>", text) for n, text in enumerate(patterns))
    return re.compile("|".join(numbered))


def _checked(pattern: str) -> str:
    if re.compile(f"|{pattern}").groupindex.keys() - set(_FIELDS):
        raise ValueError(f"a prefix may name only these groups: {', '.join(_FIELDS)}")
    return pattern


def split_prefixes(text: str, base: Origin, learnt: Sequence[Learnt] = ()) -> tuple[str, Origin]:
    """The innermost launcher has the last word."""
    changes: dict[str, int | str] = {}
    if "/s" in text or "s/it" in text:
        # Output may follow a progress bar on the same line, with prefixes of its own.
        bar = _PROGRESS_BAR.match(text)
        text = text[bar.end() :].lstrip() if bar else text
    at, prefix, unused = 0, _prefix(), list(learnt)
    while True:
        if (match := prefix.match(text, at)) and match.end() > at:
            groups = match.groupdict().items() if match.lastgroup else ()
            fields = {name.rpartition("_")[0]: value for name, value in groups if value}
        elif found := next(((m, x) for x in unused if (m := x.pattern.match(text, at))), None):
            match, fields = found[0], found[1].fields(found[0])
            unused.remove(found[1])
        else:
            break
        at = match.end()
        _note(fields, changes)
    return text[at:], _changed(base, **changes) if changes else base


@lru_cache(maxsize=4096)
def _changed(base: Origin, **changes: int | str) -> Origin:
    if "rank" not in changes and changes.keys() & {"local_rank", "task"}:
        base = replace(base, rank=None)
    return replace(base, **changes)  # type: ignore[arg-type]


def _note(fields: dict[str, str], changes: dict[str, int | str]) -> None:
    for name, value in fields.items():
        if name in ("stream", "host"):
            # The outermost tells nodes apart; an inner one is most often a logger's name.
            changes.setdefault("stream", value)
            changes[name] = changes["stream"] if name == "stream" else value
        elif name == "tag" or not value.isdecimal():
            changes["tag"] = value
        elif name == "task":
            changes.setdefault(name, int(value))
        else:
            changes[name] = int(value)
            # What stood before a local rank was the number of a node, not of a rank.
            if name == "local_rank" and "rank" in changes:
                changes["task"] = changes.pop("rank")


def origin_of(source: str) -> Origin:
    task = _TASK_IN_NAME.search(source.rpartition("/")[2])
    return Origin(source, rank_in_name(source), task=int(task[1]) if task else None)


def rank_in_name(path: str) -> int | None:
    """From 'rank_3.txt', 'logs/worker-3/stdout' or 'rank.03/stderr'."""
    for part in reversed(path.split("/")[-2:]):
        if len(found := _IN_NAME.findall(part.replace("rank.", "rank_"))) == 1:
            return int(found[0])
    return None


def labelled_ranks(lines_above: Sequence[str]) -> list[int] | None:
    """The ranks that the nearest label names, as in 'Backtraces for rank 1:' or 'worker 0-3'."""
    for raw in lines_above:
        if (
            not re.search(r"rank|worker|\bTP ?\d", raw, re.IGNORECASE)
            or len(raw) > 4 * _LONGEST_LABEL
        ):
            continue
        text, origin = split_prefixes(raw, _NOBODY)
        text = text.strip().strip("*_`> ")
        if not text and origin.rank is not None:
            return [origin.rank]
        if _LOG_LINE.search(text) or (origin.rank, origin.local_rank) != (None, None):
            continue
        if len(text) <= _LONGEST_LABEL or text.endswith(":"):
            if found := _LABEL.findall(text):
                # A sentence about two ranks does not say which one follows.
                return expand_ranks(found[0]) if len(set(found)) == 1 else []
            if _THE_OTHERS.search(text):
                return []
    return None


def expand_ranks(text: str) -> list[int]:
    ranks: list[int] = []
    for first, last in re.findall(r"(\d+)(?:\s*(?:-|\u2013|to)\s*(\d+))?", text):
        ranks += range(int(first), min(int(last or first), int(first) + _MOST_LABELLED) + 1)
    return [rank for rank in dict.fromkeys(ranks) if rank < LARGEST_WORLD][:_MOST_LABELLED]
