"""The kernel's log, as `dmesg` reads it. Most systems keep it from ordinary users."""

import os
import time

_WARNING = 4
_LONGEST_RECORD = 8192


def complaints(seconds: float, device: str = "/dev/kmsg") -> list[str]:
    """Its warnings and errors of so many seconds back. Reading takes nothing from other readers."""
    try:
        log = os.open(device, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return []
    since, lines = (time.monotonic() - seconds) * 1e6, []
    try:
        while record := _next_record(log):
            for line in record.decode(errors="replace").splitlines():
                # Documentation/ABI/testing/dev-kmsg: priority, number, microseconds, flags; text
                head, _, text = line.partition(";")
                priority, _, at, *_ = [*head.split(","), "", ""]
                is_grave = priority.isdecimal() and int(priority) <= _WARNING
                lines += [text] * (is_grave and at.isdecimal() and int(at) >= since)
    finally:
        os.close(log)
    return lines


def _next_record(log: int) -> bytes:
    try:
        return os.read(log, _LONGEST_RECORD)
    except BrokenPipeError:
        return b"\n"  # The ring has overwritten the next one.
    except OSError:
        return b""
