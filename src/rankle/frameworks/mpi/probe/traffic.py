"""Tells a rank that spins in one MPI call from one that makes the same call again and again.

Both are always at one line, and burn a core. But a spin only reads the shared memory that messages
pass through, and never takes the GIL back.
"""

import contextlib
import os
import struct
import zlib
from collections.abc import Iterator

from rankle.collect.linux import procfs
from rankle.collect.linux.memory import Unreadable
from rankle.collect.process.target import Target
from rankle.frameworks import mpi

_PAGE = os.sysconf("SC_PAGE_SIZE")
_PRESENT = 1 << 63
_LARGEST_CHANNEL = 1 << 30
_MOST_BYTES = 32 << 20
_GIL_SAMPLES = 100


class Traffic:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._spans: list[tuple[int, int]] | None = None
        self._checksums: set[int] = set()
        self._counts: set[tuple[str | None, ...]] = set()
        self.gil_holders: set[int | None] = set()
        """The addresses of the thread states that were seen to hold the GIL."""

    @property
    def in_shared_memory(self) -> bool:
        return len(self._checksums) > 1

    @property
    def seen(self) -> bool:
        return self.in_shared_memory or len(self._counts) > 1

    def sample(self) -> None:
        with contextlib.suppress(OSError, Unreadable):
            if interpreter := self._target.interpreter:
                self.gil_holders.update(interpreter.gil_holder_now() for _ in range(_GIL_SAMPLES))
            # Open MPI's messages over TCP count here.
            io = procfs.optional_fields(f"/proc/{self._target.pid}/task/{self._target.pid}/io")
            self._counts.add((io.get("rchar"), io.get("wchar")))
            if not self.in_shared_memory:
                self._checksums.add(self._checksum())

    def _checksum(self) -> int:
        if self._spans is None:
            self._spans = list(self._resident_spans())
        checksum, left = 0, _MOST_BYTES
        for start, size in self._spans:
            checksum = zlib.crc32(self._target.memory.fetch(start, min(size, left)), checksum)
            if (left := left - size) <= 0:
                break
        return checksum

    def _resident_spans(self) -> Iterator[tuple[int, int]]:
        """Reading any other page of shared memory would allocate it, at the job's expense."""
        with open(f"/proc/{self._target.pid}/pagemap", "rb", buffering=0) as pagemap:
            for mapping in self._target.space.mappings:
                size = mapping.end - mapping.start
                if mpi.CHANNELS.match(mapping.path) and size <= _LARGEST_CHANNEL:
                    at = mapping.start // _PAGE * 8
                    entries = os.pread(pagemap.fileno(), size // _PAGE * 8, at)
                    for index, (entry,) in enumerate(struct.iter_unpack("<Q", entries)):
                        if entry & _PRESENT:
                            yield mapping.start + index * _PAGE, _PAGE
