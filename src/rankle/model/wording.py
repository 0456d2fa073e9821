"""Small pieces of English that analysis and rendering share."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from rankle.model.ranks import Ranks
from rankle.model.searches import FuzzReport, Rate

_MOST_RANGES, _FIRST_RANGES = 8, 2


def rank_ranges(ranks: Iterable[int]) -> str:
    """'0, 2-7'. A long, scattered set is cut short so that a line stays a line."""
    spans: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if spans and spans[-1][1] == rank - 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    shown = _MOST_RANGES if len(spans) <= _MOST_RANGES else _FIRST_RANGES
    text = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in spans[:shown])
    rest = sum(b - a + 1 for a, b in spans[shown:])
    return f"{text} and {rest} more" if rest else text


def name_ranks(ranks: Iterable[int]) -> str:
    """'rank 1' or 'ranks 0, 2-7'."""
    return _remembered(ranks) if isinstance(ranks, Ranks) else _named(ranks)


def _named(ranks: Iterable[int]) -> str:
    unique = set(ranks)
    return f"{'rank' if len(unique) == 1 else 'ranks'} {rank_ranges(unique)}"


_remembered = lru_cache(maxsize=4096)(_named)


def ranks_do(ranks: Iterable[int], phrase: str) -> str:
    """Ranks as the subject of a phrase that is written for one: 'ranks 0-1 are stopped'."""
    unique = set(ranks)
    return f"{name_ranks(unique)} {phrase if len(unique) == 1 else for_many(phrase)}"


def for_many(phrase: str) -> str:
    """Turns the verb that opens a phrase from singular to plural."""
    verb, space, rest = phrase.partition(" ")
    irregular = {"is": "are", "has": "have", "was": "were", "does": "do", "passes": "pass"}
    rest = rest.replace("for its GPU", "for their GPUs")
    return irregular.get(verb, verb.removesuffix("s")) + space + rest


def listed(items: Sequence[str], most: int = 4, word: str = "and") -> str:
    """'a, b and c'."""
    shown = list(items) if len(items) <= most else [*items[:most], f"{len(items) - most} more"]
    return f" {word} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 180:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def name_rate(rate: Rate) -> str:
    interval = f"95% confidence: {percent(rate.low)} to {percent(rate.high)}"
    return f"{rate.failures} of {rate.runs} runs failed ({interval})"


def skipped_by_call(report: FuzzReport) -> list[str]:
    """One line for the calls that lack the same things."""
    lacks: dict[str, list[str]] = {}
    for each in report.skipped:
        call, _, traits = each.operation.partition(", ")
        lacks.setdefault(call, []).append(traits.replace(", ", " "))
    calls: dict[str, list[str]] = {}
    for call, lacking in lacks.items():
        calls.setdefault(", ".join(lacking), []).append(f"`{call}`")
    return [listed(each, 20) + f" with {what}" * bool(what) for what, each in calls.items()]


def printable(text: str) -> str:
    """Text from a job must not move the cursor, recolour the screen or begin a line of its own."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
