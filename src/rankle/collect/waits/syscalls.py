"""The arguments of the system calls that threads block in."""

import re
import select
import struct
import time
from collections.abc import Sequence

from rankle.collect.linux import procfs
from rankle.collect.linux.memory import Memory
from rankle.collect.process.sampling import Watch, WatchedThread

_FUTEX_WAIT_BITSET, _FUTEX_REALTIME = 9, 256
_MOST_POLLED = 1024

Polled = list[tuple[int, bool]]
"""Descriptors, each with whether the thread wants to write to it."""


def signed(register: int) -> int:
    return int(struct.unpack("<i", struct.pack("<I", register & 0xFFFFFFFF))[0])


def resumed_name(thread: WatchedThread) -> str:
    """After a pause, a timed call goes on as `restart_syscall`, with its arguments intact."""
    if thread.syscall_name != "restart_syscall":
        return thread.syscall_name
    innermost = thread.native[0].function if thread.native else ""
    events = innermost + procfs.kernel_function(thread.pid, thread.tid)
    return "clock_nanosleep" if "sleep" in events else "poll" if "poll" in events else "futex"


def _timespec(memory: Memory, address: int, per_second: float = 1e9) -> float | None:
    if not address:
        return None
    seconds, fraction = memory.words(address, 2)
    return seconds + fraction / per_second


def _left(deadline: float | None, *, realtime: bool) -> float | None:
    now = time.time() if realtime else time.monotonic()
    return None if deadline is None else round(max(0.0, deadline - now), 3)


def futex_timeout(memory: Memory, arguments: Sequence[int]) -> float | None:
    limit = _timespec(memory, arguments[3])
    absolute_time = arguments[1] & 0xF == _FUTEX_WAIT_BITSET
    return _left(limit, realtime=bool(arguments[1] & _FUTEX_REALTIME)) if absolute_time else limit


def sleep_left(memory: Memory, name: str, arguments: Sequence[int]) -> float | None:
    if name == "nanosleep":
        return _timespec(memory, arguments[0])
    if name != "clock_nanosleep":
        return None
    limit = _timespec(memory, arguments[2])
    return _left(limit, realtime=arguments[0] == time.CLOCK_REALTIME) if arguments[1] & 1 else limit


def polled_files(
    watch: Watch, name: str, arguments: Sequence[int]
) -> tuple[Polled, float | None] | None:
    """The descriptors and the time-out of a poll, select or epoll."""
    memory = watch.target.memory

    def milliseconds(register: int) -> float | None:
        return signed(register) / 1000 if signed(register) >= 0 else None

    if name in ("poll", "ppoll"):
        table = memory.fetch(arguments[0], 8 * min(signed(arguments[1]), _MOST_POLLED))
        polled = [
            (fd, bool(events & select.POLLOUT))
            for fd, events, _ in struct.iter_unpack("<ihh", table)
            if fd >= 0
        ]
        limit = milliseconds(arguments[2]) if name == "poll" else _timespec(memory, arguments[2])
        return polled, limit
    if name in ("select", "pselect"):
        count = min(signed(arguments[0]), _MOST_POLLED)
        polled = [
            (fd, writing)
            for writing, address in ((False, arguments[1]), (True, arguments[2]))
            for fd in range(count if address else 0)
            if memory.byte(address + fd // 8) >> fd % 8 & 1
        ]
        return polled, _timespec(memory, arguments[4], 1e6 if name == "select" else 1e9)
    if name.startswith("epoll"):
        text = procfs.read_text(f"/proc/{watch.pid}/fdinfo/{signed(arguments[0])}")
        rows = re.findall(r"tfd:\s+(\d+) events:\s+(\w+)", text)
        polled = [(int(fd), bool(int(events, 16) & select.POLLOUT)) for fd, events in rows]
        timed = (
            _timespec(memory, arguments[3]) if name.endswith("2") else milliseconds(arguments[3])
        )
        return polled, timed
    return None
