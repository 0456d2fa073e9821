"""Delta debugging: the fewest items that still bring a failure."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def reduce(
    items: Sequence[Item], attempt: Callable[[Sequence[Item]], Sequence[Item] | None]
) -> None:
    """Tries smaller and smaller parts, until no single item can be left out.

    If the failure came, `attempt` returns the items to go on with, and no more than it was given.
    It keeps the best for itself, since it may raise when time is up.
    """
    parts = 2
    while (size := len(items)) > 1:
        if fewer := next(filter(None, map(attempt, _subsets(items, parts))), None):
            # After dropping one part of many, halves would only be tried in vain again.
            items, parts = fewer, max(2, parts - 1) if 2 * len(fewer) > size else 2
        elif parts >= size:
            return
        else:
            parts = min(size, 2 * parts)


def _subsets(items: Sequence[Item], parts: int) -> Iterator[Sequence[Item]]:
    size = math.ceil(len(items) / parts)
    starts = range(0, len(items), size)
    yield from (items[start : start + size] for start in starts)
    if len(starts) > 2:
        yield from ([*items[:start], *items[start + size :]] for start in reversed(starts))
