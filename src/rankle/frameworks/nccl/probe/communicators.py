"""NCCL's communicators, found through the list that it keeps for RAS (ras/ras.cc)."""

from dataclasses import dataclass

from rankle.collect.linux.memory import Memory, Unreadable
from rankle.collect.native.binaries import AddressSpace
from rankle.frameworks.nccl.details import Communicator
from rankle.frameworks.nccl.probe import layout

_MOST_SLOTS = 1 << 16


@dataclass(frozen=True)
class Library:
    """One copy of NCCL in a process."""

    version: str
    array: int | None
    length: int | None


@dataclass(frozen=True)
class Found:
    address: int
    communicator: Communicator
    issued: int
    index: int
    """Of its GPU, as NVML numbers those that this process may use."""
    bus: str


def find_libraries(space: AddressSpace) -> list[Library]:
    found = []
    for mapping in space.libraries(layout.LIBRARIES):
        if loaded := space.load(mapping):
            array, length = (space.symbol(mapping, name) for name in layout.SYMBOLS)
            if array or mapping.path.rpartition("/")[2].startswith("libnccl"):
                version = loaded[0].text_after(layout.BANNER).partition("+")[0]
                found.append(Library(version, array, length))
    return list(dict.fromkeys(found))


def read(memory: Memory, library: Library) -> tuple[list[Found], bool]:
    """Those that could be read, and whether that is all. Raises `Unreadable` if the list is."""
    listed = _listed(memory, library)
    if not (offsets := layout.LAYOUTS.get(library.version)):
        return [], not listed
    found = {address: _read_one(memory, address, offsets) for address in sorted(listed)}
    failed = {address for address, each in found.items() if not each}
    # One that was freed while it was read has left the list.
    is_whole = not (failed and failed & _listed(memory.fresh(), library))
    return list(filter(None, found.values())), is_whole


def bus_address(domain: int, bus: int, device: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.0"


def _listed(memory: Memory, library: Library) -> set[int]:
    if not (library.array and library.length and (array := memory.word(library.array))):
        return set()
    if not 0 <= (length := memory.int32(library.length)) <= _MOST_SLOTS:
        raise Unreadable(library.length)
    return set(memory.words(array, length)) - {0}


def _read_one(memory: Memory, address: int, offsets: layout.Layout) -> Found | None:
    try:
        rank, size = memory.int32(address + offsets.rank), memory.int32(address + offsets.rank + 4)
        ends = memory.word(address), memory.word(address + offsets.end_magic)
        if ends != (layout.MAGIC, layout.MAGIC) or not 0 <= rank < size:
            return None
        kinds = layout.COLLECTIVES if offsets.by_kind else 1
        counts = memory.words(address + offsets.launched, kinds)
        communicator = Communicator(
            hash=memory.word(address + offsets.hash),
            rank=rank,
            size=size,
            launched=counts if offsets.by_kind else (),
            advanced=False,
            error=memory.int32(address + offsets.error),
        )
        # The digits of the address, read as one number (`busIdToInt64`).
        number = memory.word(address + offsets.bus)
        bus = bus_address(number >> 20, number >> 12 & 0xFF, number >> 4 & 0xFF) if number else ""
        return Found(address, communicator, sum(counts), memory.int32(address + offsets.gpu), bus)
    except Unreadable:
        return None
