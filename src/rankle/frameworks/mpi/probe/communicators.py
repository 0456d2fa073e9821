"""The members of a communicator, from the structures of MPICH or Open MPI.

Neither layout is public, and the libraries are often stripped. So each part is found by its shape,
and a result counts only if it puts this process at the rank that the launcher gave it.
"""

import re
import struct
from dataclasses import dataclass
from functools import cached_property

from rankle.collect.cpython.objects import Object
from rankle.collect.linux.memory import Unreadable
from rankle.collect.process.target import Target
from rankle.frameworks import mpi

_HANDLE = 16
_BASE_CLASS = 256
_INTRACOMM = "mpi4py.MPI.Intracomm"
_MOST_MEMBERS = 1 << 20

# MPICH: MPIR_Object_alloc_t, MPIR_Comm and MPIDI_rank_map_t
_POOL = re.compile(rb"\x01\0\0\0(..\0\0)(?:\0{4})?(.{6}\0\0)\x08\0\0\0", re.DOTALL)
_FIRST_DIRECT, _INDIRECT = 0x84000000, 3
_CONTEXT = 64
# Each kind of map has an even twin, which means the same where all are of one launch.
_DIRECT, _OFFSET, _STRIDE, _BLOCKS, _TABLE, _NO_MAP = 1, 3, 5, 7, 9, 11
_MAP = struct.Struct("<6i2Qi")
# From 5.0 on the members are in an MPIR_Group.
_HEAD_5, _GROUP_5, _GROUP_KIND = struct.Struct("<12x4i4xQ"), struct.Struct("<I4x2i?7x2q"), 2

# Open MPI: ompi_communicator_t, ompi_group_t and ompi_proc_t
_NAME, _PAST_GROUPS = 160, 400
_GROUP_SIZE, _GROUP_PROCESSES, _VPID = 16, 32, 44
_DEFAULT_NAME = re.compile(r"MPI COMM\w* (\d+)")


@dataclass(frozen=True)
class Communicator:
    members: tuple[int, ...] | None
    """Global ranks, in its own order. None for the world."""
    number: int | None = None

    def global_rank(self, rank: int) -> int | None:
        if self.members is None:
            return rank
        return self.members[rank] if rank < len(self.members) else None


def is_communicator(value: Object) -> bool:
    """Of the kind within one group. The ranks of an intercommunicator mean something else."""
    its_class = value.its_class()
    for _ in range(8):
        try:
            if value.heap.type_facts(its_class.address)[0] == _INTRACOMM:
                return True
        except Unreadable:
            break
        its_class = its_class.field(_BASE_CLASS)
    return False


class Communicators:
    def __init__(self, target: Target, rank: int) -> None:
        self._target, self._memory, self._rank = target, target.memory, rank

    def read(self, value: Object) -> Communicator | None:
        module = self._target.modules.get(mpi.MODULE)
        if module is None or not is_communicator(value):
            return None
        handle, world = value.word(_HANDLE), module.attribute("COMM_WORLD").word(_HANDLE)
        is_pointer = self._class_of(world) == "ompi_communicator_t"
        if not is_pointer:
            handle, world = handle & 0xFFFFFFFF, world & 0xFFFFFFFF
        if handle == world:
            return Communicator(None)
        try:
            return self._open_mpi(handle) if is_pointer else self._mpich(handle)
        except Unreadable:
            return None

    def _checked(self, members: list[int], own: int, number: int | None) -> Communicator | None:
        sound = 0 <= own < len(members) == len(set(members)) and members[own] == self._rank
        in_range = all(0 <= rank < _MOST_MEMBERS for rank in members)
        return Communicator(tuple(members), number) if sound and in_range else None

    def _class_of(self, address: int) -> str:
        """Every object of Open MPI points at its class, and that at its name."""
        try:
            return self._memory.c_string(self._memory.word(self._memory.word(address)), 40)
        except Unreadable:
            return ""

    def _open_mpi(self, address: int) -> Communicator | None:
        memory = self._memory
        fields = memory.words(address + _NAME, (_PAST_GROUPS - _NAME) // 8)
        group = next((each for each in fields if self._class_of(each) == "ompi_group_t"), 0)
        size, own = struct.unpack("<2i", memory.read(group + _GROUP_SIZE, 8))
        if not 0 < size <= _MOST_MEMBERS:
            return None
        # A process that has not been talked to yet is an odd number, with its rank on top.
        members = [
            process >> 32 if process & 1 else memory.int32(process + _VPID)
            for process in memory.words(memory.word(group + _GROUP_PROCESSES), size)
        ]
        # The name is within the structure in version 4, and behind a pointer in 5.
        names = (memory.c_string(at, 64) for at in (address + _NAME, fields[0]))
        name = next(filter(None, map(_DEFAULT_NAME.match, names)), None)
        return self._checked(members, own, int(name[1]) if name else None)

    @cached_property
    def _pool(self) -> tuple[int, int, int]:
        """The size of MPICH's communicators, the first few, and the blocks of further ones."""
        space = self._target.space
        paths = {mapping.path for mapping in space.libraries(mpi.LIBRARY)}
        for mapping in [each for each in space.mappings if each.path in paths][-1:]:
            data = self._memory.fetch(mapping.start, min(mapping.end - mapping.start, 1 << 20))
            for match in _POOL.finditer(data):
                size, first = (int.from_bytes(part, "little") for part in match.groups())
                if self._memory.fetch(first, 4) == struct.pack("<I", _FIRST_DIRECT):
                    return size, first, self._memory.word(mapping.start + match.start(2) - 32)
        raise Unreadable(0)

    def _mpich(self, handle: int) -> Communicator | None:
        stride, block, blocks = self._pool
        if handle >> 30 == _INDIRECT:
            block = self._memory.word(blocks + 8 * (handle >> 12 & 0x3FFF))
        data = self._memory.read(block + stride * (handle & 0xFFF), max(stride, 2 * _CONTEXT))
        if data[:4] != struct.pack("<I", handle):
            return None
        return self._mpich_5(data) or self._mpich_4(data)

    def _mpich_5(self, data: bytes) -> Communicator | None:
        context, receiving, own, size, group = _HEAD_5.unpack_from(data)
        record = self._memory.fetch(group, _GROUP_5.size)
        if context != receiving or len(record) < _GROUP_5.size or not 0 < size <= _MOST_MEMBERS:
            return None
        handle, count, rank, is_listed, start, stride = _GROUP_5.unpack(record)
        if (handle >> 26 & 15, count, rank) != (_GROUP_KIND, size, own):
            return None
        listed = self._memory.words(start, size) if is_listed else ()
        members = list(listed) or [start + stride * index for index in range(size)]
        return self._checked(members, own, context >> 4)

    def _mpich_4(self, data: bytes) -> Communicator | None:
        context, receiving, size, own = struct.unpack_from("<2H2i", data, _CONTEXT)
        if context != receiving:
            return None
        for at in range(_CONTEXT, len(data) - _MAP.size, 8):
            mode, table, count, *rule, _, listed, next_mode = _MAP.unpack_from(data, at)
            if (table, count, next_mode) == (0, size, _NO_MAP) and 0 < size <= _MOST_MEMBERS:
                return self._checked(self._mapped(mode | 1, size, rule, listed), own, context >> 4)
        return None

    def _mapped(self, mode: int, size: int, rule: list[int], listed: int) -> list[int]:
        if mode == _TABLE:
            return list(struct.unpack(f"<{size}i", self._memory.read(listed, 4 * size)))
        offset, stride, run = rule
        forms = {
            _DIRECT: (0, 1, 1),
            _OFFSET: (offset, 1, 1),
            _STRIDE: (offset, stride, 1),
            _BLOCKS: (offset, stride, max(run, 1)),
        }
        if mode not in forms:
            return []
        offset, stride, run = forms[mode]
        return [offset + rank // run * stride + rank % run for rank in range(size)]
