"""What is tried on a backend.

Every rank issues a program's operations in one order, and each operation makes its own tensors.
So any list of operations is a valid program, and so is any part of it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum

from rankle.model.wording import name_ranks

ITEM_BYTES = {"int8": 1, "uint8": 1, "int16": 2, "int32": 4, "int64": 8}
ITEM_BYTES |= {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
MOST_RANKS = 64
"""Their values have to add up within an int8."""


class Kind(Enum):
    ALL_REDUCE = "all-reduce"
    REDUCE = "reduce"
    SCAN = "scan"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_GATHER = "all-gather"
    GATHER = "gather"
    SCATTER = "scatter"
    ALL_TO_ALL = "all-to-all"
    BROADCAST = "broadcast"
    SEND_RECEIVE = "send-receive"
    BARRIER = "barrier"
    JOIN = "join"
    """The root has run out of data, and the others do one more all-reduce."""


REDUCING = (Kind.ALL_REDUCE, Kind.REDUCE, Kind.SCAN, Kind.REDUCE_SCATTER)
ROOTED = (Kind.REDUCE, Kind.GATHER, Kind.SCATTER, Kind.BROADCAST, Kind.SEND_RECEIVE, Kind.JOIN)


@dataclass(frozen=True)
class Operation:
    """Each default is the simplest value of its field."""

    call: str
    group: tuple[int, ...] | None = None
    """None is the default group."""
    dtype: str = "float32"
    size: int = 1
    """The elements that one member gives to one other."""
    reduction: str = "sum"
    root: int = 0
    """An index into the group. A message goes from there to the next member."""
    tensors: int = 1
    wait_after: int | None = None
    """How many later operations are issued before it is waited for. None blocks."""
    uneven: bool = False
    strided: bool = False
    dropped: bool = False
    """Its inputs are deleted while it is under way."""
    lag: tuple[int, float] | None = None
    """A rank, and the seconds that it sleeps first."""
    salt: int = 0
    """Picks its values, so that the results of two operations differ."""

    def traits(self) -> frozenset[str]:
        """How it differs from the simplest use of its call, in words."""
        traits = {
            self.dtype: self.dtype != "float32",
            self.reduction: self.reduction != "sum",
            "on a subgroup": self.group is not None,
            "asynchronous": self.wait_after is not None,
            "empty": self.size == 0,
            "uneven": self.uneven,
            "non-contiguous": self.strided,
            "inputs dropped": self.dropped,
            "lagging": self.lag is not None,
        }
        return frozenset(trait for trait, holds in traits.items() if holds)

    def __str__(self) -> str:
        parts = [self.call, *sorted(self.traits() - {"on a subgroup", "lagging"})]
        parts += [f"on a group of {name_ranks(self.group)}"] if self.group else []
        parts += [f"{self.size} elements"] * (self.size > 1)
        parts += [f"{self.tensors} tensors"] * (self.tensors > 1)
        parts += [f"waited for after {self.wait_after} more"] * bool(self.wait_after)
        parts += [f"rank {self.lag[0]} lags"] if self.lag else []
        return ", ".join(parts)


@dataclass(frozen=True)
class Program:
    operations: tuple[Operation, ...]
    repeats: int = 1

    def keeping(self, indices: Iterable[int]) -> "Program":
        """What was in flight during a kept operation still is."""
        kept = sorted(indices)

        def moved(index: int) -> Operation:
            operation = self.operations[index]
            if operation.wait_after is None:
                return operation
            last = index + operation.wait_after
            return replace(operation, wait_after=sum(index < other <= last for other in kept))

        return replace(self, operations=tuple(map(moved, kept)))


def in_turn(programs: Iterable[Program]) -> Program:
    """One program that does what these do, each finishing before the next begins."""
    closed = (program.keeping(range(len(program.operations))) for program in programs)
    return Program(tuple(operation for program in closed for operation in program.operations))
