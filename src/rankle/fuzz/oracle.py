"""The reference model: what each member of a group gives to an operation, and what it must get.

Values are small whole numbers, so every dtype holds them and their sums exactly. They repeat
within a tensor, so a megabyte costs the model no more than a byte.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rankle.fuzz.programs import Kind, Operation

_PERIOD = 7
"""Buffers and segments are powers of two, so a piece that has slipped by one never lines up."""
_LARGEST_SUM = 127
_REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": sum,
    "product": math.prod,
    "min": min,
    "max": max,
    "average": lambda values: sum(values) / len(values),
}


@dataclass(frozen=True)
class Run:
    """Some values, repeated or cut to a length."""

    cycle: tuple[float, ...]
    length: int

    def piece(self, counts: Sequence[int], index: int) -> "Run":
        turn = sum(counts[:index]) % len(self.cycle)
        return Run(self.cycle[turn:] + self.cycle[:turn], counts[index])

    def values(self) -> list[float]:
        return [self.cycle[index % len(self.cycle)] for index in range(self.length)]


@dataclass(frozen=True)
class Part:
    """One member's part in an operation on one tensor."""

    gives: Run | None = None
    gets: tuple[Run, ...] | None = None
    """Laid end to end. None if it gets nothing."""
    send_counts: Sequence[int] = ()
    receive_counts: Sequence[int] = ()


def parts(kind: Kind, operation: Operation, members: int, tensor: int = 0) -> list[Part | None]:
    """By index into the group. None for a member that takes no part."""
    everyone, root = range(members), operation.root
    size, salt = operation.size + tensor, operation.salt + tensor

    def given(member: int, length: int = size) -> Run:
        return Run(_cycle(operation.reduction, salt, member, members), length)

    def count(number: int) -> int:
        return size // (1 + number % 3) if operation.uneven else size

    def reduced(givers: Sequence[int], length: int = size) -> Run:
        columns = zip(*(given(member).cycle for member in givers), strict=True)
        return Run(tuple(map(_REDUCTIONS[operation.reduction], columns)), length)

    counts = [count(member) for member in everyone]
    getters = [root] if kind in (Kind.REDUCE, Kind.GATHER) else everyone
    match kind:
        case Kind.ALL_REDUCE | Kind.REDUCE:
            total = (reduced(everyone),)
            return [Part(given(m), total if m in getters else None) for m in everyone]
        case Kind.SCAN:
            return [Part(given(m), (reduced(everyone[: m + 1]),)) for m in everyone]
        case Kind.JOIN:
            total = (reduced([m for m in everyone if m != root]),)
            return [Part(given(m), total) if m != root and size else None for m in everyone]
        case Kind.REDUCE_SCATTER:
            # Where a backend splits by itself, the first members get the elements left over.
            counts = [size + (operation.uneven and m < members - 1) for m in everyone]
            whole = reduced(everyone, sum(counts))
            pieces = [(whole.piece(counts, m),) for m in everyone]
            return [Part(given(m, sum(counts)), pieces[m], counts, counts) for m in everyone]
        case Kind.ALL_GATHER | Kind.GATHER:
            gathered = tuple(given(m, counts[m]) for m in everyone)
            gets = [gathered if m in getters else None for m in everyone]
            return [Part(gathered[m], gets[m], (), counts) for m in everyone]
        case Kind.SCATTER:
            whole = given(root, sum(counts))
            pieces = [(whole.piece(counts, m),) for m in everyone]
            return [Part(whole if m == root else None, pieces[m], counts) for m in everyone]
        case Kind.ALL_TO_ALL:
            sent = [[count(sender + 2 * m) for m in everyone] for sender in everyone]
            received = [[row[m] for row in sent] for m in everyone]
            inputs = [given(sender, sum(sent[sender])) for sender in everyone]
            gets = [tuple(inputs[s].piece(sent[s], m) for s in everyone) for m in everyone]
            return [Part(inputs[m], gets[m], sent[m], received[m]) for m in everyone]
        case Kind.BROADCAST:
            return [Part(given(m), (given(root),)) for m in everyone]
        case Kind.SEND_RECEIVE:
            ends = {root: Part(given(root)), (root + 1) % members: Part(None, (given(root),))}
            return [ends.get(m) for m in everyone]
        case Kind.BARRIER:
            return [Part() for _ in everyone]


def _cycle(reduction: str, salt: int, member: int, members: int) -> tuple[int, ...]:
    if reduction == "product" and (member + salt) % members > 1:
        return (1,) * _PERIOD
    stride, bound = member % (_PERIOD - 1) + 1, _LARGEST_SUM // members + 1
    return tuple((1 + (salt + member + i * stride) % _PERIOD) % bound for i in range(_PERIOD))
