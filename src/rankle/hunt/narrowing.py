"""Narrows a failing plan to the fewest sites that still bring the same failure."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from rankle.hunt import sites
from rankle.hunt.board import Visit
from rankle.hunt.plans import Pause, Plan
from rankle.hunt.search import what_happened

_MOST_RUNS = 120
_TRIES = 2
_WIDEST_WINDOW = 4
_MOST_NEIGHBOURS = 12


@dataclass(frozen=True)
class Failing:
    plan: Plan
    visits: Sequence[Visit]

    @property
    def is_narrow(self) -> bool:
        return len(self.plan.pauses) <= _WIDEST_WINDOW


Attempt = Callable[[Plan], Sequence[Visit] | None]
"""Runs a plan. Returns its visits if it brought the failure."""


class Narrowing:
    """Delta debugging, where one pass of a flaky test proves nothing and one failure does."""

    def __init__(self, attempt: Attempt, chance: random.Random) -> None:
        self._attempt, self._chance = attempt, chance
        self._runs_left = _MOST_RUNS
        self.best: Failing | None = None
        """Up to date at every moment, since `attempt` may raise when time is up."""

    def narrow(self, plan: Plan) -> None:
        if not self._fails(lambda: plan.reseeded(self._chance), 3 * _TRIES):
            return
        parts = 2
        while self.best and (size := len(self.best.plan.pauses)) > 1 and self._runs_left > 0:
            if any(map(self._suffices, _subsets(self.best.plan.pauses, parts))):
                # After dropping one part of many, halves would only be tried in vain again.
                parts = max(2, parts - 1) if 2 * len(self.best.plan.pauses) > size else 2
            elif parts >= size:
                break
            else:
                parts = min(size, 2 * parts)
        self._sharpen()

    def _suffices(self, kept: Sequence[Pause]) -> bool:
        assert self.best
        whole = self.best.plan
        return self._fails(lambda: whole.narrowed_to(kept, self._chance), _TRIES)

    def _sharpen(self) -> None:
        """A pause at a thread's start says little. One at a later site of it may do as well."""
        assert self.best
        plan, visits = self.best.plan, list(self.best.visits)
        at = next(n for n, visit in enumerate(visits) if visit.site == plan.pauses[0].site)
        if len(plan.pauses) > 1 or sites.promise(visits[at]) >= sites.NATIVE:
            return
        telling = [v for v in (*visits[at:], *visits[:at]) if sites.promise(v) >= sites.NATIVE]
        for visit in telling[:_MOST_NEIGHBOURS]:
            pause = Pause(visit.site, plan.pauses[0].seconds, min(2, visit.visits))
            if self._fails(partial(replace(plan, pauses=(pause,)).reseeded, self._chance), 1):
                return

    def _fails(self, make: Callable[[], Plan], tries: int) -> bool:
        for _ in range(min(tries, self._runs_left)):
            self._runs_left -= 1
            visits = self._attempt(plan := make())
            # A failure without any pause came by itself, and is no credit to these sites.
            if visits and (made := what_happened(plan, visits)).pauses:
                self.best = Failing(made, visits)
                return True
        return False


def _subsets(pauses: Sequence[Pause], parts: int) -> Iterator[Sequence[Pause]]:
    size = math.ceil(len(pauses) / parts)
    starts = range(0, len(pauses), size)
    yield from (pauses[start : start + size] for start in starts)
    if len(starts) > 2:
        yield from ([*pauses[:start], *pauses[start + size :]] for start in reversed(starts))
