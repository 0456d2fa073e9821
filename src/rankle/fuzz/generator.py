"""Draws programs. It knows what is legal and where the thresholds lie, and of no particular bug."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rankle.fuzz.adapter import Backend
from rankle.fuzz.programs import ITEM_BYTES, REDUCING, ROOTED, Kind, Operation, Program

_MOST_OPERATIONS = 12
_SMALL_SIZES = (0, 1, 1, 2, 3, 5, 8, 16, 33, 100)
_LAG_SHARE = 0.04
_DRAWS = 200
_SPELL = 100
_PAIR_SHARE, _PAIR_ROUNDS = 0.5, 2


@dataclass(frozen=True)
class Pattern:
    """Every use of a call that has at least these traits and this size."""

    call: str
    traits: frozenset[str]
    size: int = 0

    @classmethod
    def of(cls, operation: Operation) -> "Pattern":
        return cls(operation.call, operation.traits(), operation.size if operation.size > 1 else 0)

    def matches(self, operation: Operation) -> bool:
        if operation.call != self.call or operation.size < self.size:
            return False
        return self.traits <= operation.traits()

    def __str__(self) -> str:
        return ", ".join([self.call, *sorted(self.traits)])


def groups_of(backend: Backend) -> list[tuple[int, ...]]:
    """Groups that overlap, groups that do not, a lone rank, and a second group of all ranks."""
    everyone = tuple(range(backend.ranks))
    groups = (everyone[:-1], everyone[1:], everyone[::2], everyone[1::2], everyone[-1:], everyone)
    return [each for each in dict.fromkeys(groups) if each != everyone or backend.has_second_world]


def is_legal(operation: Operation, backend: Backend) -> bool:
    call, members = backend.calls[operation.call], len(operation.group or range(backend.ranks))
    moves_data = call.kind is not Kind.BARRIER
    # Only then is the division exact.
    averages = operation.dtype in ("float32", "float64") and members & (members - 1) == 0
    rules = (
        operation.root < (members if call.kind in ROOTED else 1),
        operation.reduction == "sum" or call.kind in REDUCING,
        operation.reduction != "average" or averages,
        operation.tensors == 1 or call.grouped,
        operation.wait_after is None or call.started is not None,
        not operation.uneven or call.uneven,
        not operation.strided or call.strided,
        not operation.dropped
        or (backend.may_drop and moves_data and operation.wait_after is not None),
        moves_data or (operation.size, operation.dtype) == (1, "float32"),
        call.kind is not Kind.SEND_RECEIVE or members > 1,
        call.kind is not Kind.JOIN or operation.group is None,
    )
    return all(rules)


class Generator:
    def __init__(self, backend: Backend, seed: int) -> None:
        self._backend, self._chance = backend, random.Random(seed)
        self._groups = groups_of(backend)
        self._avoided: list[Sequence[Pattern]] = []
        self._unusable: dict[str, list[Pattern]] = {name: [] for name in backend.calls}
        self._suspects: dict[str, set[str]] = {}
        self._resting: set[str] = set()
        self._drawn = 0
        self._pairs = self._every_pair()

    def avoid(self, patterns: Sequence[Pattern]) -> None:
        """No later program holds these, in this order. Each failure costs a restart."""
        if len(patterns) == 1:
            self._unusable[patterns[0].call].append(patterns[0])
        else:
            self._avoided.append(patterns)

    def suspect(self, signature: str, program: Program) -> None:
        """A failure may come back through what earlier programs leave behind, in any disguise.

        So the calls that all its programs share take turns to rest, and other faults get a chance.
        """
        calls = {operation.call for operation in program.operations}
        self._suspects[signature] = (calls & self._suspects.get(signature, calls)) or calls
        self._drawn = 0

    def probes(self) -> Iterator[Operation]:
        """Each call at its simplest, and then with each trait alone, to learn what is supported."""
        backend = self._backend
        for name in backend.calls:
            plain = Operation(name)
            variants = (
                plain,
                *(replace(plain, dtype=dtype) for dtype in backend.dtypes),
                *(replace(plain, reduction=reduction) for reduction in backend.reductions),
                replace(plain, size=0),
                replace(plain, size=2, uneven=True),
                replace(plain, size=2, strided=True),
            )
            yield from filter(self._is_usable, dict.fromkeys(variants))

    def program(self) -> Program | None:
        """None if nothing is left that could be tried."""
        if self._chance.random() < _PAIR_SHARE and (pair := next(self._pairs, None)):
            return Program(pair)
        if self._drawn % _SPELL == 0:
            self._resting = {
                self._chance.choice(sorted(calls))
                for calls in self._suspects.values()
                if self._chance.random() < (0.9 if len(calls) > 1 else 0.5)
            }
        self._drawn += 1
        for draw in range(_DRAWS):
            resting = self._resting if draw < _DRAWS // 2 else ()
            operations = tuple(each for each in self._operations() if each.call not in resting)
            if operations and not self._is_avoided(operations):
                return Program(operations)
        return None

    def _every_pair(self) -> Iterator[tuple[Operation, ...]]:
        """Each call beside each other one in flight, so that no such mix is left to chance."""
        calls = self._backend.calls
        pairs = list(itertools.product(calls, repeat=2))
        for _ in range(_PAIR_ROUNDS):
            self._chance.shuffle(pairs)
            for first, second in pairs:
                wait_after = 1 if calls[first].started else None
                pair = Operation(first, wait_after=wait_after), Operation(second, salt=1)
                if all(map(self._is_usable, pair)) and not self._is_avoided(pair):
                    yield pair

    def _is_avoided(self, operations: Sequence[Operation]) -> bool:
        return any(_holds(operations, each) for each in self._avoided)

    def _is_usable(self, operation: Operation) -> bool:
        unusable = any(pattern.matches(operation) for pattern in self._unusable[operation.call])
        return not unusable and is_legal(operation, self._backend)

    def _operations(self) -> tuple[Operation, ...]:
        """Each program has its own few calls and leanings, which brings alike ones together."""
        chance, backend = self._chance, self._backend
        calls = chance.sample(list(backend.calls), chance.randint(1, len(backend.calls)))
        dtypes = chance.sample(list(backend.dtypes), chance.randint(1, min(3, len(backend.dtypes))))
        shares = [chance.choice((0.0, 0.3, 0.9)) for _ in range(3)]
        drawn = (
            self._operation(chance.choice(calls), chance.choice(dtypes), *shares)
            for _ in range(chance.randint(1, _MOST_OPERATIONS))
        )
        operations = list(filter(self._is_usable, drawn))
        if operations and chance.random() < _LAG_SHARE:
            at = chance.randrange(len(operations))
            lag = chance.randrange(backend.ranks), chance.choice((0.001, 0.003, 0.01))
            operations[at] = replace(operations[at], lag=lag)
        return tuple(operations)

    def _operation(
        self, name: str, dtype: str, asynchronous: float, on_subgroups: float, unusual: float
    ) -> Operation:
        chance, backend, call = self._chance, self._backend, self._backend.calls[name]

        def sometimes(share: float, *, legal: object) -> bool:
            return bool(legal) and chance.random() < share

        in_group = sometimes(on_subgroups, legal=call.kind is not Kind.JOIN)
        group = chance.choice(self._groups) if in_group else None
        is_started = sometimes(max(asynchronous, 0.1), legal=call.started)
        wait_after = chance.choice((0, 1, 1, 2, 4, _MOST_OPERATIONS)) if is_started else None
        if call.kind is Kind.BARRIER:
            return Operation(name, group, wait_after=wait_after)
        members = len(group or range(backend.ranks))
        varies = sometimes(unusual, legal=call.kind in REDUCING)
        return Operation(
            name,
            group,
            dtype,
            self._size(dtype, members, unusual),
            chance.choice(list(backend.reductions)) if varies else "sum",
            chance.randrange(members) if call.kind in ROOTED else 0,
            chance.randint(1, 4) if call.grouped else 1,
            wait_after,
            uneven=sometimes(unusual, legal=call.uneven),
            strided=sometimes(unusual / 2, legal=call.strided),
            dropped=sometimes(unusual / 2, legal=is_started and backend.may_drop),
            salt=chance.randrange(7),
        )

    def _size(self, dtype: str, members: int, unusual: float) -> int:
        chance = self._chance
        if chance.random() >= unusual / 4:
            return chance.choice(_SMALL_SIZES)
        # A threshold may be on one member's share, or on the whole.
        elements = chance.choice(self._backend.thresholds) // ITEM_BYTES[dtype]
        return max(0, elements // chance.choice((1, members)) + chance.randint(-1, 1))


def _holds(operations: Sequence[Operation], patterns: Sequence[Pattern]) -> bool:
    rest = iter(operations)
    return all(any(map(pattern.matches, rest)) for pattern in patterns)
