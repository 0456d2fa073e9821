"""PyTorch's Flight Recorders in a rank's memory: where they are, and the entries that they hold.

Entries are checked as they are read, and a recorder whose entries make no sense is unknown.
"""

import contextlib
import itertools
import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rankle.collect.linux.memory import Memory, Unreadable
from rankle.collect.native.binaries import AddressSpace
from rankle.frameworks import torch
from rankle.frameworks.torch.entries import Entry, MembersOf, split_name
from rankle.frameworks.torch.probe import layout
from rankle.frameworks.torch.probe.layout import EntryLayout
from rankle.model.snapshot import Collective

_MOST_TENSORS = 64
_MOST_FRAMES = 48
_MOST_BACKENDS = 32
_MOST_GROUPS = 4096
_PROFILING_NAME = re.compile(r"[\w-]+:[ -~]+")


class UnknownRecorder(Exception):
    """The recorder's layout is not one that is known."""


class Recorders:
    """Each comes into being at its first use."""

    def __init__(self, space: AddressSpace) -> None:
        def find(library: str, name: str) -> int | None:
            return next((space.symbol(each, name) for each in space.libraries(library)[:1]), None)

        found = [find(*each) for each in layout.INSTANCES]
        self.records_gloo, self._pointers = bool(found[0]), list(filter(None, found))
        self._registry = find(*layout.REGISTRY)

    def __bool__(self) -> bool:
        return bool(self._pointers or self._registry)

    def now(self, memory: Memory) -> list["Recorder"]:
        addresses = [*map(memory.word, self._pointers), *self._registered(memory)]
        return [Recorder(memory, address) for address in dict.fromkeys(addresses) if address]

    def _registered(self, memory: Memory) -> Iterator[int]:
        """A node of the map has the next node, its key, and then the recorder."""
        node = memory.word(self._registry + 16) if self._registry else 0
        for _ in range(_MOST_BACKENDS):
            if node:
                yield memory.word(node + 40)
                node = memory.word(node)


class Recorder:
    def __init__(self, memory: Memory, address: int) -> None:
        self._memory, self.address = memory, address
        self._begin, self._end = memory.words(address + layout.ENTRIES, 2)
        header = memory.words(address + layout.CAPACITY, 4)
        self.capacity, self._next, self.issued, self._epoch = header

    @property
    def progress(self) -> int:
        """A reset starts the count again. Without an epoch, that word is merely constant."""
        return self.issued + (self._epoch & 0xFFFFFFFF)

    def held(self, since: int = 0, most: int = 1 << 20) -> list["Stored"]:
        """At most `most` of the newest entries after the first `since`, oldest first."""
        if not (count := min(self.capacity, max(0, self.issued - since), most)):
            return []
        shape, held = self._shape()
        count = min(count, held)
        # A reset keeps the entries, and goes on writing where it was.
        first = ((self._next if held == self.capacity else held) - count) % held
        before_wrap = min(count, held - first)
        found = []
        for index, length in ((first, before_wrap), (0, count - before_wrap)):
            start = self._begin + index * shape.size
            data = self._memory.read(start, length * shape.size)
            found += [
                Stored(self._memory, data[at : at + shape.size], start + at, shape)
                for at in range(0, len(data), shape.size)
            ]
        if shape.epoch is not None:
            found = [each for each in found if each.word(shape.epoch) == self._epoch]
        return sorted(found, key=lambda each: each.word(0))

    @property
    def has_forgotten(self) -> bool:
        """Whether it holds entries from before a reset."""
        return self._end > self._begin and self._was_reset(self._shape()[0])

    def _was_reset(self, shape: EntryLayout) -> bool:
        return shape.epoch is not None and self._epoch > 0

    def last_started(self, shape: EntryLayout) -> dict[int, int]:
        """By a group's instance. The watchdog notes it only where calls are timed."""
        found, memory = {}, self._memory
        with contextlib.suppress(Unreadable):
            nodes = [memory.word(self.address + layout.STATUSES[shape.size] + 16)]
            for node in itertools.islice(filter(None, nodes), _MOST_GROUPS):
                left, right, instance, status = memory.words(node + 16, 4)
                nodes += left, right
                if (number := memory.word(status + layout.LAST_STARTED)) < 1 << 62:
                    found[instance] = number
        return found

    def _shape(self) -> tuple[EntryLayout, int]:
        """And how many entries there are. The rank may be appending one that is not yet counted."""
        length, counted = self._end - self._begin, min(self.issued, self.capacity)
        for shape in layout.ENTRY_LAYOUTS:
            if length in (counted * shape.size, (counted + 1) * shape.size):
                return shape, length // shape.size if self._was_reset(shape) else counted
        for shape in layout.ENTRY_LAYOUTS:
            held, rest = divmod(length, shape.size)
            if self._was_reset(shape) and not rest and counted <= held <= self.capacity:
                return shape, held
        raise UnknownRecorder


@dataclass(frozen=True)
class Stored:
    """One entry's bytes. What it points to is read when asked for, and may be gone by then."""

    memory: Memory
    data: bytes
    address: int
    shape: EntryLayout

    def word(self, offset: int) -> int:
        return int(struct.unpack_from("<Q", self.data, offset)[0])

    @property
    def created(self) -> float:
        return self.word(self.shape.created) / 1e9

    @property
    def instance(self) -> int:
        """Differs between a group and a later one of the same name, within one process."""
        return self.word(self.shape.instance)

    @property
    def thread(self) -> int | None:
        return self.shape.thread and self.word(self.shape.thread)

    @property
    def is_retired(self) -> bool:
        return bool(self.data[self.shape.retired])

    @property
    def is_exchange(self) -> bool:
        return bool(self.data[self.shape.is_p2p])

    @property
    def has_event(self) -> bool:
        """Until it is retired, a call of the older NCCL backend has one, but not in a batch."""
        return bool(self.word(self.shape.end_event))

    def frames(self) -> bytes:
        """Pairs of a code object's address and an instruction, innermost first."""
        try:
            # `frames_` follows the virtual table of a torch::CapturedTraceback.
            begin, end = self.memory.words(self.word(self.shape.traceback) + 8, 2)
            return self.memory.read(begin, min(end - begin, 16 * _MOST_FRAMES))
        except Unreadable:
            return b""

    def entry(self) -> Entry["Stored"]:
        if not _PROFILING_NAME.fullmatch(name := self._string(self.shape.name)):
            raise Unreadable(self.address)
        numbers = self.word(self.shape.sequence), self.word(self.shape.p2p_sequence)
        group = self._string(self.shape.group)
        return Entry(self, group, *split_name(name), *numbers, self.is_exchange, self.is_retired)

    def call(self, entry: Entry["Stored"], members_of: MembersOf, **more: object) -> Collective:
        shape = self.shape
        sizes, dimensions = iter(self._numbers(shape.sizes)), self._numbers(shape.input_dimensions)
        inputs = _split(sizes, dimensions) if entry.is_described else ()
        codes = self._block(self.word(shape.input_types), len(inputs))
        outputs = _split(sizes, self._numbers(shape.output_dimensions) * entry.gathers_unevenly)
        is_whole = 0 < len(outputs) < _MOST_TENSORS
        limit = self.word(shape.timeout_ms)
        return entry.as_call(
            members_of,
            shapes=inputs,
            dtypes=tuple(map(torch.dtype_name, codes)),
            issued_at=self.created,
            timeout=limit / 1000 if 0 < limit < 1 << 62 else None,
            output_size=sum(map(math.prod, outputs)) if is_whole else None,
            **more,
        )

    def _block(self, start: int, size: int) -> bytes:
        """Short strings and vectors lie in the entry itself."""
        inside = start - self.address
        if 0 <= inside <= len(self.data) - size:
            return self.data[inside : inside + size]
        return self.memory.read(start, size) if size else b""

    def _string(self, offset: int) -> str:
        start = self.word(offset)
        length = self.memory.word(start - 24) if self.shape.old_strings else self.word(offset + 8)
        return self._block(start, min(length, 256)).decode("latin-1")

    def _numbers(self, offset: int) -> tuple[int, ...]:
        count = min(self.word(offset + 8) & 0xFFFFFFFF, 8 * _MOST_TENSORS)
        return struct.unpack(f"<{count}q", self._block(self.word(offset), 8 * count))


def _split(sizes: Iterator[int], dimensions: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(itertools.islice(sizes, max(0, n))) for n in dimensions[:_MOST_TENSORS])
