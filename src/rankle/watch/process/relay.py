"""Passes the job's output on, and keeps its tail.

A file is left to the job, and its tail is read back when needed. A pipe gets a pipe in front of it,
served by a process that does nothing else. A terminal is left to the job, and has no tail.
"""

import contextlib
import fcntl
import mmap
import os
import select
import stat
import struct
import termios

from rankle.watch.process.forking import fork, keep_only, refuse_to_stay_stopped

TAIL_BYTES = 256 << 10
_CHUNK = 64 << 10
_COUNTS = struct.Struct("QQ")


class Channel:
    """One destination of output, and the job's descriptors that lead to it."""

    def __init__(self, destination: int) -> None:
        self.destination = destination
        self.job_descriptors: list[int] = []
        self.entrance = destination
        """What the job writes to."""
        self.relay: int | None = None
        self._source: int | None = None
        facts = os.fstat(destination)
        self._file_start = facts.st_size if stat.S_ISREG(facts.st_mode) else None
        # Bytes taken in, bytes passed on, then the ring. Forked processes share it.
        self._shared = mmap.mmap(-1, _COUNTS.size + TAIL_BYTES)
        # Without a spare pipe the job writes directly, and only the tail is lost.
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO(facts.st_mode) or stat.S_ISSOCK(facts.st_mode):
                self._source, self.entrance = os.pipe()

    def start_relay(self) -> None:
        if self._source is not None:
            self.relay = fork(self._pass_on)

    def close_entrance(self) -> None:
        if self.entrance != self.destination:
            os.close(self.entrance)
            self.entrance = self.destination

    def close(self) -> None:
        """The job then gets SIGPIPE if it writes, as it would from a reader that has left."""
        if self._source is not None:
            os.close(self._source)
        self._source = self.relay = None

    @property
    def busy(self) -> bool:
        taken, passed = _COUNTS.unpack_from(self._shared)
        if self._source is None or taken != passed:
            return bool(taken != passed)
        return any(fcntl.ioctl(self._source, termios.FIONREAD, bytes(4)))

    def tail(self) -> bytes:
        if self._file_start is not None:
            try:
                with open(f"/proc/self/fd/{self.destination}", "rb") as file:
                    file.seek(max(self._file_start, file.seek(0, os.SEEK_END) - TAIL_BYTES))
                    return file.read(TAIL_BYTES)
            except OSError:
                return b""
        taken, _ = _COUNTS.unpack_from(self._shared)
        ring, cut = self._shared[_COUNTS.size :], taken % TAIL_BYTES
        return ring[:taken] if taken < TAIL_BYTES else ring[cut:] + ring[:cut]

    def _pass_on(self) -> None:
        assert self._source is not None
        keep_only(self._source, self.destination)
        refuse_to_stay_stopped()
        taken, _ = _COUNTS.unpack_from(self._shared)
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # The reader has left.
            while data := os.read(self._source, min(_CHUNK, TAIL_BYTES - taken % TAIL_BYTES)):
                start = _COUNTS.size + taken % TAIL_BYTES
                self._shared[start : start + len(data)] = data
                _COUNTS.pack_into(self._shared, 0, taken + len(data), taken)
                self._write(data)
                taken += len(data)
                _COUNTS.pack_into(self._shared, 0, taken, taken)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.destination, rest) :]
            except BlockingIOError:
                select.select([], [self.destination], [])


def open_channels(*, stdout_to_stderr: bool) -> list[Channel]:
    """Streams that go to one place share a channel, which keeps their order."""
    channels: dict[tuple[int, int], Channel] = {}
    for job_descriptor, destination in ((1, 2 if stdout_to_stderr else 1), (2, 2)):
        # Only the plug of a stream that the caller closed is not inherited.
        if os.get_inheritable(job_descriptor):
            facts = os.fstat(destination)
            identity = facts.st_dev, facts.st_ino
            if identity not in channels:
                channels[identity] = Channel(destination)
            channels[identity].job_descriptors.append(job_descriptor)
    return list(channels.values())
