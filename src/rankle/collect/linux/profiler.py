"""Has the kernel copy a running thread's registers and stack at a timer tick, as `perf` does.

The thread is not stopped and no signal is made pending, so no system call can notice. Containers
and some distributions forbid this. See perf_event_open(2).
"""

import ctypes
import mmap
import os
import struct

from rankle.collect.linux.machine import MACHINE
from rankle.collect.linux.memory import Memory
from rankle.collect.linux.registers import STACK_BYTES, Context

# include/uapi/linux/perf_event.h
_SOFTWARE, _TASK_CLOCK = 1, 1
_USER_REGISTERS, _USER_STACK = 1 << 12, 1 << 13
_EXCLUDE_KERNEL, _CLOSE_ON_EXEC = 1 << 5, 1 << 3
_RECORD_SAMPLE, _ABI_64 = 9, 2
_DATA_HEAD = 1024
_ATTRIBUTES = struct.Struct("<IIQQQQQ32xQI4x")

_PERIOD_NANOSECONDS = 200_000
# One sample fills the ring, so the kernel makes no second copy.
_RING_BYTES, _COPIED_BYTES = 64 << 10, 60 << 10
_SAMPLED = sorted((*MACHINE.profiled_registers.values(), MACHINE.profiled_program_counter))

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


class Probe:
    """One sample of one thread, taken when it next runs. Raises `OSError` if that is refused."""

    def __init__(self, tid: int) -> None:
        try:
            descriptor = _open_event(tid, 0)
        except PermissionError:
            # Without privileges, only ticks that fall outside the kernel may be sampled.
            descriptor = _open_event(tid, _EXCLUDE_KERNEL)
        try:
            self._ring = mmap.mmap(descriptor, mmap.PAGESIZE + _RING_BYTES)
        finally:
            os.close(descriptor)

    def close(self) -> None:
        self._ring.close()

    def context(self, memory: Memory) -> Context | None:
        """None until the thread has run."""
        [written] = struct.unpack_from("<Q", self._ring, _DATA_HEAD)
        records = self._ring[mmap.PAGESIZE : mmap.PAGESIZE + written]
        while records:
            kind, _, size, abi = struct.unpack_from("<IHHQ", records)
            if kind == _RECORD_SAMPLE and abi == _ABI_64:
                return _decode(records[16:size], memory)
            records = records[size or len(records) :]
        return None


def is_allowed(tid: int) -> bool:
    try:
        Probe(tid).close()
    except OSError:
        return False
    return True


def _open_event(tid: int, flags: int) -> int:
    attributes = _ATTRIBUTES.pack(
        *(_SOFTWARE, _ATTRIBUTES.size, _TASK_CLOCK, _PERIOD_NANOSECONDS),
        *(_USER_REGISTERS | _USER_STACK, 0, flags, sum(1 << n for n in _SAMPLED), _COPIED_BYTES),
    )
    number, *others = map(ctypes.c_long, (MACHINE.perf_event_open, tid, -1, -1, _CLOSE_ON_EXEC))
    descriptor = int(_syscall(number, ctypes.create_string_buffer(attributes), *others))
    if descriptor < 0:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))
    return descriptor


def _decode(sample: bytes, memory: Memory) -> Context:
    *numbers, room = struct.unpack_from(f"<{len(_SAMPLED) + 1}Q", sample)
    values, start = dict(zip(_SAMPLED, numbers, strict=True)), 8 * (len(_SAMPLED) + 1)
    [copied] = struct.unpack_from("<Q", sample, start + room) if room else [0]
    registers = {number: values[index] for number, index in MACHINE.profiled_registers.items()}
    low = registers[MACHINE.stack_pointer]
    # The outer frames of a deep stack are read a moment later. They are the last to change.
    stack = sample[start : start + copied] + memory.fetch(low + copied, STACK_BYTES - copied)
    return Context(values[MACHINE.profiled_program_counter], registers, low, stack)
