"""A set of ranks that very many records refer to."""

from functools import cached_property


class Ranks(tuple[int, ...]):
    """Hashed and searched in constant time. Each of 100,000 ranks asks about all the others."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    @cached_property
    def _set(self) -> frozenset[int]:
        return frozenset(self)

    def __hash__(self) -> int:
        return self._hash

    def __contains__(self, rank: object) -> bool:
        return rank in self._set
