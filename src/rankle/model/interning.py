"""Finds equal values among very many, most of which are one and the same object."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from rankle.model.threads import Frame

_MOST_STACKS = 2048

Value = TypeVar("Value", bound=Hashable)
Result = TypeVar("Result")


class Memo(Generic[Value, Result]):
    """Calls a function once for equal values. An object that it has met is not even hashed."""

    def __init__(self, function: Callable[[Value], Result]) -> None:
        self._function = function
        self._by_value: dict[Value, Result] = {}
        # Holding the object keeps its id from being used again.
        self._by_identity: dict[int, tuple[Value, Result]] = {}

    def __call__(self, value: Value) -> Result:
        if known := self._by_identity.get(id(value)):
            return known[1]
        try:
            result = self._by_value[value]
        except KeyError:
            result = self._by_value[value] = self._function(value)
        self._by_identity[id(value)] = value, result
        return result


def once_for_each_stack(
    function: Callable[[Sequence[Frame]], Result],
) -> Callable[[Sequence[Frame]], Result]:
    """For a pure function whose result nobody changes. Alike ranks share one tuple of frames."""
    known: dict[int, tuple[Sequence[Frame], Result]] = {}

    @functools.wraps(function)
    def remembering(frames: Sequence[Frame]) -> Result:
        if type(frames) is not tuple:
            return function(frames)
        if (entry := known.get(id(frames))) is None:
            if len(known) > _MOST_STACKS:
                known.clear()
            entry = known[id(frames)] = frames, function(frames)
        return entry[1]

    return remembering
