"""Horovod's process sets and their unanswered tensors, read from its library's variables.

The variable that holds them has no symbol once the library is stripped, and moves between
releases. So it is found by its shape, and every entry has to prove itself.
"""

import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from rankle.collect.linux.memory import Memory, Unreadable
from rankle.collect.process.target import Target
from rankle.frameworks import horovod

# libstdc++'s _Hashtable: buckets, their number, the first node, the size, the load factor of 1.0.
_FIRST_NODE, _SIZE, _LOAD_FACTOR = 16, 24, 32
_ONE = struct.pack("<f", 1.0)
# A node is a link, a key and a value. `ProcessSet` begins with a shared_ptr and the tensor table.
_KEY, _TENSOR_TABLE = 8, 32
_STRING_SIZES = (8, 32)  # Under the old C++ ABI and the new. Both begin with the text's address.
_SET_SIZE = 1024
_WINDOW = 256 << 10
_MOST_ENTRIES = 50_000


@dataclass(frozen=True)
class Entry:
    name: str
    tensor: int
    """The address of the input's `TensorImpl`, or 0."""


@dataclass(frozen=True)
class Table:
    number: int
    members: tuple[int, ...]
    """Empty for the set of all ranks, or if they could not be read."""
    entries: tuple[Entry, ...]


def read_tables(target: Target) -> list[Table]:
    """Empty if there is no Horovod, if its layout is not known, or if it changed while read."""
    memory = target.memory.fresh()
    for start, data in _variables(target):
        at = -1
        while (at := data.find(_ONE, at + 1)) >= 0:
            try:
                nodes = _nodes(memory, start + at - _LOAD_FACTOR)
                tables = [_table(memory, node) for node in nodes]
            except Unreadable:
                continue
            if any(table.number == 0 for table in tables):
                return sorted(tables, key=lambda table: table.number)
    return []


def _variables(target: Target) -> Iterator[tuple[int, bytes]]:
    """Both ends of the library's data. Its middle is the timeline's queue, of some 50 MB."""
    loaded = filter(None, map(target.space.load, target.space.libraries(horovod.LIBRARY)))
    for binary, bias in loaded:
        for addresses in binary.variables:
            for part in (addresses[-_WINDOW:], addresses[:_WINDOW]):
                yield bias + part.start, target.memory.fetch(bias + part.start, len(part))


def _nodes(memory: Memory, table: int) -> list[int]:
    size, node, nodes = memory.word(table + _SIZE), memory.word(table + _FIRST_NODE), []
    if memory.read(table + _LOAD_FACTOR, 4) != _ONE or size > _MOST_ENTRIES:
        raise Unreadable(table)
    for _ in range(size):
        nodes.append(node)
        node = memory.word(node)
    if node:
        raise Unreadable(table)
    return nodes


def _table(memory: Memory, node: int) -> Table:
    number = memory.int32(node + _KEY)
    entries = tuple(_entry(memory, each) for each in _nodes(memory, node + _TENSOR_TABLE))
    return Table(number, _members(memory, node) if number else (), entries)


def _entry(memory: Memory, node: int) -> Entry:
    """`TensorTableEntry` begins with its name, which is also its key; then a context; the input."""
    name = memory.c_string(memory.word(node + _KEY), 512)
    for size in _STRING_SIZES:
        if name and memory.c_string(memory.word(node + _KEY + size), 512) == name:
            adapter = memory.word(node + _KEY + 2 * size + 16)
            return Entry(name, memory.word(adapter + 8) if adapter else 0)
    raise Unreadable(node)


def _members(memory: Memory, node: int) -> tuple[int, ...]:
    """`registered_global_ranks` is the set's only vector of ascending small numbers."""
    data = memory.fetch(node, _SET_SIZE)
    words = struct.unpack_from(f"<{len(data) // 8}Q", data)
    for begin, end, limit in zip(words, words[1:], words[2:], strict=False):
        if begin < end <= limit <= begin + (1 << 20) and (end - begin) % 4 == 0:
            raw = memory.fetch(begin, end - begin)
            ranks = struct.unpack_from(f"<{len(raw) // 4}i", raw)
            ascending = all(a < b for a, b in itertools.pairwise((-1, *ranks, 1 << 18)))
            if ranks and ascending:
                return ranks
    return ()
