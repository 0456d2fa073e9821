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
from dataclasses import dataclass

from rankle.collect.deadline import for_each
from rankle.collect.machine import MACHINE
from rankle.collect.memory import Memory

_DETACH, _GETSIGINFO, _GETREGSET, _SEIZE, _INTERRUPT = 17, 0x4202, 0x4204, 0x4206, 0x4207
_NT_PRSTATUS = 1
_EVENT_STOP = 128
_PATIENCE = 0.5
_RED_ZONE = 128
STACK_BYTES = 512 << 10

# PyDLL keeps the GIL, so that none of our other threads runs while the target is paused.
_ptrace = ctypes.PyDLL(None, use_errno=True).ptrace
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


def context_at(program_counter: int, registers: dict[int, int], memory: Memory) -> Context:
    start = registers[MACHINE.stack_pointer] - _RED_ZONE
    # After an overflow the stack pointer is already in the guard page.
    for low in (start, *range((start | 0xFFF) + 1, start + STACK_BYTES, 0x1000)):
        if stack := memory.fetch(low, STACK_BYTES):
            break
    return Context(program_counter, registers, low, stack)


def decode(values: tuple[int, ...], memory: Memory) -> Context:
    """From the kernel's `user_regs_struct`."""
    registers = {number: values[index] for number, index in MACHINE.registers.items()}
    return context_at(values[MACHINE.program_counter_index], registers, memory)


def pause_and_copy(tid: int, memory: Memory) -> Context:
    """Raises `PermissionError` if the thread has a tracer, `TimeoutError` if it does not stop."""
    # The tracer is a thread of its own. One that never stopped cannot be detached from by a
    # request, but the kernel releases it when its tracer exits.
    [outcome] = for_each(lambda thread: _trace(thread, memory), [tid], 4 * _PATIENCE)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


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
