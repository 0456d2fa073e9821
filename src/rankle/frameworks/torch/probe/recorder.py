"""PyTorch's Flight Recorder, read from a rank's memory.

The layout follows torch/csrc/distributed/c10d/FlightRecorder.hpp with libstdc++. Entries are
checked as they are read, and a recorder whose entries make no sense is reported as unknown.
"""

import heapq
import itertools
import re
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass

from rankle.collect.linux.memory import Memory, Unreadable
from rankle.collect.native.binaries import AddressSpace
from rankle.frameworks import torch
from rankle.model.snapshot import Collective, History

_INSTANCES = (
    (r"libtorch_cpu\.so", "_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance"),
    (r"libtorch_cuda\.so", "_ZZN4c10d14FlightRecorderIN3c104cuda9CUDAEventEE3getEvE8instance"),
    (r"libtorch_cuda\.so", "_ZZN4c10d14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance"),
)
_ENTRIES, _CAPACITY, _ISSUED = 48, 72, 88

# An entry is 512 bytes. Before `reset_epoch_` followed the id it was 504, and all else 8 lower.
_ENTRY_SIZES = (512, 504)
_GROUP, _SEQUENCE, _P2P_SEQUENCE, _NAME, _CREATED, _IS_P2P = 56, 88, 96, 112, 176, 192
_INSTANCE, _TRACEBACK, _TIMEOUT_MS = 16, 144, 184
_INPUT_DIMENSIONS, _INPUT_TYPES, _SIZES, _THREAD, _RETIRED = 240, 288, 384, 464, 504

_KEPT = 128
_PAUSES_KEPT = 4
_MOST_TENSORS = 64
_MOST_FRAMES = 24
_PROFILING_NAME = re.compile(r"\w+:[ -~]+")


class UnknownRecorder(Exception):
    """The recorder's layout is not one that is known."""


def find_recorders(space: AddressSpace) -> list[int]:
    """The addresses of the pointers to the recorders; each is null until its first use."""
    found = (
        space.symbol(mapping, name)
        for library, name in _INSTANCES
        for mapping in space.libraries(library)[:1]
    )
    return [address for address in found if address]


def calls_issued(memory: Memory, pointers: list[int]) -> int:
    recorders = filter(None, map(memory.word, pointers))
    return sum(memory.word(recorder + _ISSUED) for recorder in recorders)


def read_history(memory: Memory, pointers: list[int], tids: Mapping[int, int]) -> History | None:
    """`tids` is by pthread_t. None if recording is switched off. Raises `UnknownRecorder`."""
    calls: list[Collective] = []
    times: list[float] = []
    issued = 0
    for recorder in filter(None, map(memory.word, pointers)):
        if not memory.word(recorder + _CAPACITY):
            return None
        count, entries = _entries(memory, recorder)
        issued += count
        times += (entry.created for entry in entries)
        calls += _worth_keeping(entries, tids)
    times.sort()
    pauses = (later - earlier for earlier, later in itertools.pairwise(times))
    return History(
        calls=tuple(sorted(calls, key=lambda call: call.issued_at or 0)),
        issued=issued,
        wrapped=issued > len(times),
        pauses=tuple(heapq.nlargest(_PAUSES_KEPT, pauses)),
        quiet_for=max(0.0, time.time() - times[-1]) if times else None,
    )


@dataclass(frozen=True)
class Recorded:
    call: Collective
    instance: int
    """Differs between a group and a later one of the same name, within one process."""
    frames: bytes
    """Pairs of a code object's address and an instruction, innermost first."""


def read_latest(memory: Memory, pointer: int, since: int, most: int) -> tuple[int, list[Recorded]]:
    """How many calls one recorder has had, and at most `most` of those after the first `since`.

    Raises `Unreadable` if the rank moved or overwrote the entries meanwhile.
    """
    if not (recorder := memory.word(pointer)):
        return 0, []
    issued, entries = _entries(memory, recorder, since, most)
    found = [Recorded(entry.decode({}), entry.word(_INSTANCE), entry.frames()) for entry in entries]
    return issued, found


@dataclass(frozen=True)
class _Entry:
    memory: Memory
    data: bytes
    address: int
    shift: int

    def word(self, offset: int) -> int:
        return int(struct.unpack_from("<Q", self.data, offset + self.shift)[0])

    def flag(self, offset: int) -> bool:
        return bool(self.data[offset + self.shift])

    def block(self, start: int, size: int) -> bytes:
        """Short strings and vectors lie in the entry itself."""
        inside = start - self.address
        if 0 <= inside <= len(self.data) - size:
            return self.data[inside : inside + size]
        return self.memory.read(start, size) if size else b""

    def string(self, offset: int) -> str:
        return self.block(self.word(offset), min(self.word(offset + 8), 256)).decode("latin-1")

    def small_vector(self, offset: int) -> tuple[int, ...]:
        count = min(self.word(offset + 8) & 0xFFFFFFFF, 8 * _MOST_TENSORS)
        return struct.unpack(f"<{count}q", self.block(self.word(offset), 8 * count))

    @property
    def created(self) -> float:
        return self.word(_CREATED) / 1e9

    def frames(self) -> bytes:
        """`frames_` follows the virtual table of a torch::CapturedTraceback."""
        try:
            begin, end = self.memory.words(self.word(_TRACEBACK) + 8, 2)
            return self.memory.read(begin, min(end - begin, 16 * _MOST_FRAMES))
        except Unreadable:
            return b""

    def decode(self, tids: Mapping[int, int]) -> Collective:
        name = self.string(_NAME)
        if not _PROFILING_NAME.fullmatch(name):
            raise Unreadable(self.address)
        backend, operation = torch.split_profiling_name(name)
        sizes = iter(self.small_vector(_SIZES))
        dimensions = self.small_vector(_INPUT_DIMENSIONS)[:_MOST_TENSORS]
        codes = self.block(self.word(_INPUT_TYPES), len(dimensions))
        return Collective(
            group=self.string(_GROUP),
            sequence=self.word(_P2P_SEQUENCE if self.flag(_IS_P2P) else _SEQUENCE),
            operation=operation,
            backend=backend,
            finished=self.flag(_RETIRED),
            point_to_point=self.flag(_IS_P2P),
            shapes=tuple(tuple(itertools.islice(sizes, max(0, rank))) for rank in dimensions),
            dtypes=tuple(torch.dtype_name(code) for code in codes),
            issued_at=self.created,
            thread=tids.get(self.word(_THREAD)),
            timeout=self.word(_TIMEOUT_MS) / 1000 if 0 < self.word(_TIMEOUT_MS) < 1 << 62 else None,
        )


def _entries(
    memory: Memory, recorder: int, since: int = 0, most: int = 1 << 20
) -> tuple[int, list[_Entry]]:
    """How many calls were ever recorded, and the entries still held, oldest first."""
    header = struct.unpack("<6Q", memory.read(recorder + _ENTRIES, _ISSUED + 8 - _ENTRIES))
    begin, end, _, capacity, following, issued = header
    held = min(issued, capacity)
    if not (count := min(held, max(0, issued - since), most)):
        return issued, []
    # The rank may be appending an entry, so the vector can be one ahead of the counter.
    size = next((n for n in _ENTRY_SIZES if end - begin in (held * n, (held + 1) * n)), None)
    if size is None:
        raise UnknownRecorder
    first = ((following if issued > capacity else held) - count) % held
    before_wrap = min(count, held - first)
    entries = []
    for start, length in ((begin + first * size, before_wrap), (begin, count - before_wrap)):
        data = memory.read(start, length * size)
        entries += [
            _Entry(memory, data[at : at + size], start + at, size - _ENTRY_SIZES[0])
            for at in range(0, length * size, size)
        ]
    return issued, sorted(entries, key=lambda entry: entry.data[7::-1])


def _worth_keeping(entries: list[_Entry], tids: Mapping[int, int]) -> list[Collective]:
    calls, groups, failures = [], set(), 0
    for age, entry in enumerate(reversed(entries)):
        try:
            stream = entry.string(_GROUP), entry.flag(_IS_P2P), entry.word(_THREAD)
            if age < _KEPT or stream not in groups or not entry.flag(_RETIRED):
                calls.append(entry.decode(tids))
            groups.add(stream)
        except Unreadable:
            failures += 1
    # A few may be overwritten while they are read.
    if failures > len(calls):
        raise UnknownRecorder
    return calls[::-1]
