"""Pauses one thread for as long as it takes to copy its registers and stack.

PTRACE_SEIZE sends no signal, so if Rankle dies here the kernel lets the thread go on, and a
thread that was stopped goes back to being stopped. The tracer never calls wait(): that would
take a signal that the thread was about to get out of the kernel's keeping, and could reap a
child of the program that Rankle is running in.
"""

import ctypes
import os
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from rankle.collect.linux.deadline import for_each
from rankle.collect.linux.machine import MACHINE
from rankle.collect.linux.memory import Memory

_DETACH, _GETSIGINFO, _GETREGSET, _SEIZE, _INTERRUPT = 17, 0x4202, 0x4204, 0x4206, 0x4207
_NT_PRSTATUS = 1
_EVENT_STOP = 128
_PATIENCE = 0.5
_FRESH_SECONDS, _MOST_CHECKS = 0.0002, 20
RED_ZONE = 128
STACK_BYTES = 512 << 10

Result = TypeVar("Result")

# PyDLL keeps the GIL, so that none of our other threads runs while the target is paused.
_libc = ctypes.PyDLL(None, use_errno=True)
_ptrace, _pread = _libc.ptrace, _libc.pread
_pread.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_long)
_pread.restype = ctypes.c_long
_ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
_ptrace.restype = ctypes.c_long


@dataclass(frozen=True)
class Context:
    """Where a thread is: all that unwinding needs."""

    program_counter: int
    registers: dict[int, int]
    """By DWARF number. Those that are not known are absent."""
    stack_start: int
    stack: bytes


@dataclass(frozen=True)
class Expected:
    """What /proc must still show of a thread at the moment of its pause."""

    state: str
    sleeps: int


def context_at(
    program_counter: int, registers: dict[int, int], memory: Memory, end: int | None = None
) -> Context:
    """`end` is where the stack ends, if that is known."""
    start = registers[MACHINE.stack_pointer] - RED_ZONE
    # After an overflow the stack pointer is already in the guard page.
    for low in (start, *range((start | 0xFFF) + 1, start + STACK_BYTES, 0x1000)):
        if stack := memory.fetch(low, min(STACK_BYTES, end - low) if end else STACK_BYTES):
            break
    return Context(program_counter, registers, low, stack)


def decode(values: tuple[int, ...], memory: Memory) -> Context:
    """From the kernel's `user_regs_struct`."""
    registers = {number: values[index] for number, index in MACHINE.registers.items()}
    return context_at(values[MACHINE.program_counter_index], registers, memory)


def pause_and_copy(tid: int, memory: Memory) -> Context:
    """Raises `PermissionError` if the thread has a tracer, `TimeoutError` if it does not stop."""
    return _as_tracer(lambda: _trace(tid, memory))


def pause_and_copy_if(tid: int, memory: Memory, expected: Expected) -> Context | None:
    """None, and no pause, if the thread is no longer as expected."""

    def check_and_trace() -> Context | None:
        with open(f"/proc/{tid}/task/{tid}/status", "rb", buffering=0) as status:
            return _trace(tid, memory) if _is_as(expected, status.fileno()) else None

    return _as_tracer(check_and_trace)


def _as_tracer(work: Callable[[], Result]) -> Result:
    # The tracer is a thread of its own. One that never stopped cannot be detached from by a
    # request, but the kernel releases it when its tracer exits.
    [outcome] = for_each(lambda each: each(), [work], 4 * _PATIENCE)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _is_as(expected: Expected, status: int) -> bool:
    lines = f"\nState:\t{expected.state}", f"\nvoluntary_ctxt_switches:\t{expected.sleeps}\n"
    state, sleeps = map(str.encode, lines)
    buffer = ctypes.create_string_buffer(16 << 10)
    for _ in range(_MOST_CHECKS):
        asked_at = time.monotonic()
        size = _pread(status, buffer, len(buffer), 0)
        text = buffer.raw[: max(0, size)]
        if state not in text or sleeps not in text:
            return False
        # If we lost the CPU meanwhile, the answer is too old.
        if time.monotonic() - asked_at < _FRESH_SECONDS:
            return True
    return False


def _trace(tid: int, memory: Memory) -> Context:
    if _ptrace(_SEIZE, tid, None, None) or _ptrace(_INTERRUPT, tid, None, None):
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))
    values = (ctypes.c_uint64 * 64)()
    vector = (ctypes.c_uint64 * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    give_up = time.monotonic() + _PATIENCE
    while _ptrace(_GETREGSET, tid, _NT_PRSTATUS, vector):
        if time.monotonic() > give_up:
            raise TimeoutError
        time.sleep(0.0002)
    try:
        return decode(tuple(values), memory)
    finally:
        _ptrace(_DETACH, tid, None, _signal_on_its_way(tid))


def _signal_on_its_way(tid: int) -> int:
    """The thread may have stopped for a real signal first; detaching must hand that on."""
    info = ctypes.create_string_buffer(128)
    if _ptrace(_GETSIGINFO, tid, None, info):
        return 0
    number, _, code = struct.unpack_from("<iii", info)
    return 0 if code >> 8 == _EVENT_STOP else int(number)
