"""Where PyTorch's Flight Recorder lies in memory: c10d/FlightRecorder.hpp, libstdc++, x86-64.

`scripts/check-wheels` holds these tables against a wheel, and prints the row that one lacks.
"""

from dataclasses import dataclass

NEWEST_RELEASE = (2, 16)
"""Of those that the tables were held against."""

INSTANCES = (
    (r"libtorch_cpu\.so", "_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance"),
    (r"libtorch_cuda\.so", "_ZZN4c10d14FlightRecorderIN3c104cuda9CUDAEventEE3getEvE8instance"),
    (r"libtorch_cuda\.so", "_ZZN4c10d14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance"),
    (r"libtorch_cuda\.so", "_ZZN4c10d14FlightRecorder3getEvE8instance"),  # 2.6 and 2.7
)
"""A library, and the symbol of a pointer to a recorder. It is null until its first use."""

REGISTRY = (
    r"libtorch_cpu\.so",
    "_ZZN4c10d17getFlightRecorderERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEE8registry",
)
"""From 2.15: an unordered_map from a backend's name to its recorder."""

ENTRIES, CAPACITY, NEXT, ISSUED, EPOCH = 48, 72, 80, 88, 96
"""In a recorder. It has `EPOCH` only if its entries have an epoch."""

STATUSES = {392: 96, 464: 96, 504: 96, 512: 160}
"""By the size of an entry: where a recorder has its std::map of each group's status.

The root node is at +16 and the count at +40. A node has its children at +16 and +24, the group's
`instance` at +32, and the status's address at +40.
"""
LAST_STARTED = 8
"""In a status: a signed number, -1 until a call is seen to have started."""


@dataclass(frozen=True, kw_only=True)
class EntryLayout:
    size: int
    old_strings: bool = False
    """A string is then a pointer to its characters, and its length lies 24 bytes before them."""
    epoch: int | None
    instance: int
    group: int
    sequence: int
    p2p_sequence: int
    operation_id: int
    name: int
    traceback: int
    start_event: int
    end_event: int
    created: int
    timeout_ms: int
    is_p2p: int
    discovered_started: int
    """A std::optional: the time, and at +8 whether there is one."""
    input_dimensions: int
    input_types: int
    output_dimensions: int
    sizes: int
    thread: int | None
    retired: int


# fmt: off
ENTRY_LAYOUTS: tuple[EntryLayout, ...] = (
    EntryLayout(  # From 2.10.
        size=512, epoch=8, instance=16, group=56, sequence=88, p2p_sequence=96, operation_id=104,
        name=112, traceback=144, start_event=160, end_event=168, created=176, timeout_ms=184,
        is_p2p=192, discovered_started=208, input_dimensions=240, input_types=288,
        output_dimensions=312, sizes=384, thread=464, retired=504,
    ),
    EntryLayout(  # 2.8 and 2.9.
        size=504, epoch=None, instance=8, group=48, sequence=80, p2p_sequence=88, operation_id=96,
        name=104, traceback=136, start_event=152, end_event=160, created=168, timeout_ms=176,
        is_p2p=184, discovered_started=200, input_dimensions=232, input_types=280,
        output_dimensions=304, sizes=376, thread=456, retired=496,
    ),
    EntryLayout(  # 2.7.
        size=464, epoch=None, instance=8, group=48, sequence=80, p2p_sequence=88, operation_id=96,
        name=104, traceback=136, start_event=152, end_event=160, created=168, timeout_ms=176,
        is_p2p=184, discovered_started=200, input_dimensions=232, input_types=280,
        output_dimensions=304, sizes=376, thread=None, retired=456,
    ),
    EntryLayout(  # 2.6, as PyPI has it.
        size=392, epoch=None, instance=8, group=24, sequence=32, p2p_sequence=40, operation_id=48,
        name=56, traceback=64, start_event=80, end_event=88, created=96, timeout_ms=104,
        is_p2p=112, discovered_started=128, input_dimensions=160, input_types=208,
        output_dimensions=232, sizes=304, thread=None, retired=384, old_strings=True,
    ),
)
# fmt: on
