"""Reduces a failing program to the fewest operations and the smallest tensors.

A try that passes takes milliseconds, and one that crashes or hangs costs a restart of seconds.
So the smallest candidates come first, and the first of them to fail saves all the steps between.
"""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from rankle.fuzz.programs import Operation, Program
from rankle.reruns.reduce import reduce

REPEATS = 20
"""A failure that comes only sometimes gets several chances in one run."""
_SMALLEST_SUBSETS = 2
_MOST_SUBSETS = 300
_SETTINGS = hypothesis.settings(
    max_examples=60,
    database=None,
    deadline=None,
    phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
    verbosity=hypothesis.Verbosity.quiet,
    suppress_health_check=list(hypothesis.HealthCheck),
)


class _Interrupted(BaseException):
    """Carries an exception past Hypothesis, which would take it for a result."""


class Shrinker:
    def __init__(
        self,
        program: Program,
        fails: Callable[[Program], bool],
        is_legal: Callable[[Operation], bool],
    ) -> None:
        self._fails, self._is_legal = fails, is_legal
        self._tried: dict[tuple[Operation, ...], bool] = {program.operations: True}
        self.best = program
        """Up to date at every moment, since `fails` may raise when time is up."""

    def shrink(self) -> None:
        any(map(self._with_only, itertools.islice(self._small_subsets(), _MOST_SUBSETS)))
        reduce(self._indices(), self._with_only)
        self._simplify()
        # What was needed beside a large tensor or a lag may not be needed without.
        reduce(self._indices(), self._with_only)

    def _indices(self) -> Sequence[int]:
        return range(len(self.best.operations))

    def _with_only(self, kept: Sequence[int]) -> Sequence[int] | None:
        return self._indices() if self._still_fails(self.best.keeping(kept)) else None

    def _still_fails(self, candidate: Program) -> bool:
        """Each candidate is judged once, so that Hypothesis sees no flakiness."""
        operations = candidate.operations
        if operations not in self._tried:
            tries = (Program(operations, repeats) for repeats in (1, REPEATS))
            is_legal = all(map(self._is_legal, operations))
            failing = next(filter(self._fails, tries), None) if is_legal else None
            self._tried[operations] = failing is not None
            if failing and _weight(failing) < _weight(self.best):
                self.best = failing
        return self._tried[operations]

    def _small_subsets(self) -> Iterator[Sequence[int]]:
        indices = self._indices()
        for size in range(1, min(len(indices) - 1, _SMALLEST_SUBSETS) + 1):
            # The failure showed at the end, if earlier programs were put before it.
            yield from itertools.combinations(reversed(indices), size)

    def _simplify(self) -> None:
        def still_fails(operations: tuple[Operation, ...]) -> bool:
            try:
                return self._still_fails(Program(operations))
            except Exception as error:
                raise _Interrupted from error

        # The usual answer, that little but the order matters, needs no search.
        plain = [Operation(each.call, wait_after=each.wait_after) for each in self.best.operations]
        self._still_fails(Program(tuple(plain)))
        simpler = st.tuples(*map(_simpler, self.best.operations))
        try:
            with contextlib.suppress(NoSuchExample):
                hypothesis.find(simpler, still_fails, settings=_SETTINGS, random=random.Random(0))
        except _Interrupted as interruption:
            assert interruption.__cause__
            raise interruption.__cause__ from None


def _simpler(operation: Operation) -> st.SearchStrategy[Operation]:
    """Mostly the operation as it is, and shrinking towards the simplest of its call."""
    choices = {}
    for name, value in vars(operation).items():
        simplest = getattr(Operation(operation.call), name)
        if name in ("size", "tensors") and value > 1:
            choices[name] = st.integers(1, 8 * value).map(lambda n, most=value: min(n, most))  # type: ignore[misc]
        elif value != simplest:
            choices[name] = st.sampled_from([simplest, *[value] * 7])
    return st.fixed_dictionaries(choices).map(lambda chosen: replace(operation, **chosen))


def _weight(program: Program) -> tuple[int, int, int]:
    """What "simpler" means."""
    operations = program.operations
    pairs = (zip(astuple(each), astuple(Operation(each.call)), strict=True) for each in operations)
    unusual = sum(value != simplest for pair in pairs for value, simplest in pair)
    return len(operations), sum(max(1, each.size) * each.tensors for each in operations), unusual
