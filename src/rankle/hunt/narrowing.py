"""Narrows a failing plan to the fewest sites that still bring the same failure."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from rankle.hunt import sites
from rankle.hunt.board import Visit
from rankle.hunt.plans import Pause, Plan
from rankle.hunt.search import what_happened
from rankle.reruns.reduce import reduce

_MOST_RUNS = 120
_TRIES = 2
_MOST_NEIGHBOURS = 12


@dataclass(frozen=True)
class Failing:
    plan: Plan
    visits: Sequence[Visit]


Attempt = Callable[[Plan], Sequence[Visit] | None]
"""Runs a plan. Returns its visits if it brought the failure."""


class Narrowing:
    """One pass of a flaky test proves nothing and one failure does."""

    def __init__(self, attempt: Attempt, chance: random.Random) -> None:
        self._attempt, self._chance = attempt, chance
        self._runs_left = _MOST_RUNS
        self.best: Failing | None = None
        """Up to date at every moment, since `attempt` may raise when time is up."""

    def narrow(self, plan: Plan) -> None:
        if pauses := self._failing(partial(plan.reseeded, self._chance), 3 * _TRIES):
            reduce(pauses, self._with_only)
            self._sharpen()

    def _with_only(self, kept: Sequence[Pause]) -> Sequence[Pause] | None:
        assert self.best
        return self._failing(partial(self.best.plan.narrowed_to, kept, self._chance), _TRIES)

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
            if self._failing(partial(replace(plan, pauses=(pause,)).reseeded, self._chance), 1):
                return

    def _failing(self, make: Callable[[], Plan], tries: int) -> Sequence[Pause] | None:
        """The pauses that were made in the first try that failed."""
        for _ in range(min(tries, self._runs_left)):
            self._runs_left -= 1
            visits = self._attempt(plan := make())
            # A failure without any pause came by itself, and is no credit to these sites.
            if visits and (made := what_happened(plan, visits)).pauses:
                self.best = Failing(made, visits)
                return made.pauses
        return None
