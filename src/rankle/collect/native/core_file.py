"""The notes and the memory of an ELF core file."""

import bisect
import contextlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

from rankle.collect.linux.machine import MACHINE
from rankle.collect.linux.memory import read_at
from rankle.collect.linux.procfs import Mapping
from rankle.collect.native import elf
from rankle.model.errors import RankleError

# `struct elf_prstatus` in linux/elfcore.h, as far as `pr_reg`; and the start of `siginfo_t`.
_STATUS = struct.Struct("<12xh18xi76x")
_SIGNAL_INFO = struct.Struct("<i4xi4xQ")
_AT_EXECFN = 31
_PAGE = 4096
_MOST_THREADS = 10_000
_ENVIRONMENT_BYTES = 512 << 10


@dataclass(frozen=True)
class CoreThread:
    tid: int
    signal: int
    registers: tuple[int, ...]
    """The kernel's `user_regs_struct`."""


@dataclass(frozen=True)
class SignalInfo:
    number: int
    code: int
    value: int
    """The faulting address, or in its lower half the sender's pid."""


class CoreFile:
    """Raises `RankleError`."""

    def __init__(self, file: BinaryIO) -> None:
        self._read = partial(read_at, file.fileno())
        self.threads: list[CoreThread] = []
        """The one that a signal struck comes first."""
        self.signal_info: SignalInfo | None = None
        self.pid, self.command, self._strings_end = 0, "", 0
        self._segments: list[elf.Segment] = []
        self._files: list[tuple[int, int, int, str]] = []
        self._code: dict[str, list[elf.Segment] | None] = {}
        with contextlib.suppress(*elf.MALFORMED):
            self._parse(elf.Elf(file))
        if not self.threads:
            raise RankleError("is a core file that is damaged, or cut short before its threads")
        self._segments.sort()
        self._files.sort()
        self._starts = [segment.start for segment in self._segments]
        self._file_starts = [start for start, *_ in self._files]
        self._headers = {path: start for start, _, offset, path in self._files if not offset}

    def _parse(self, file: elf.Elf) -> None:
        if file.machine != MACHINE.name:
            raise RankleError(f"is a core file of another processor than this {MACHINE.name}")
        notes: list[Iterator[Any]] = []
        self._segments += file.segments(notes)
        for each in notes[:4]:
            for note in islice(each, 16 * _MOST_THREADS):
                self._take(note["n_type"], note["n_desc"])

    def _take(self, kind: object, content: Any) -> None:
        if kind == "NT_PRSTATUS" and len(self.threads) < _MOST_THREADS:
            number, tid = _STATUS.unpack_from(content)
            count = max(MACHINE.program_counter_index + 1, (len(content) - _STATUS.size) // 8)
            values = struct.unpack_from(f"<{min(count, 64)}Q", content, _STATUS.size)
            if len(values) > max(MACHINE.registers.values()):
                self.threads.append(CoreThread(tid, number, values))
        elif kind == "NT_SIGINFO" and self.signal_info is None:
            self.signal_info = SignalInfo(*_SIGNAL_INFO.unpack_from(content))
        elif kind == "NT_PRPSINFO":
            self.pid = content["pr_pid"]
            self.command = content["pr_psargs"].partition(b"\0")[0].decode(errors="replace").strip()
        elif kind == "NT_AUXV":
            self._strings_end = dict(struct.iter_unpack("<QQ", content)).get(_AT_EXECFN, 0)
        elif kind == "NT_FILE":
            for entry, name in zip(content["Elf_Nt_File_Entry"], content["filename"], strict=False):
                offset = entry["page_offset"] * content["page_size"]
                path = name.decode(errors="replace")
                self._files.append((entry["vm_start"], entry["vm_end"], offset, path))

    def _segment_at(self, address: int) -> elf.Segment | None:
        index = bisect.bisect_right(self._starts, address) - 1
        segment = self._segments[index] if index >= 0 else None
        return segment if segment and address < segment.start + segment.size else None

    def fetch(self, address: int, size: int) -> bytes:
        """Returns fewer bytes than asked where the core has no more."""
        data = b""
        while len(data) < size and (part := self._part(address + len(data), size - len(data))):
            data += part
        return data

    def _part(self, address: int, size: int) -> bytes:
        if (stored := self._stored(address, size)) is not None:
            return stored
        # A core leaves out what the process never changed, such as its libraries' constants.
        index = bisect.bisect_right(self._file_starts, address) - 1
        if index < 0:
            return b""
        start, end, offset, path = self._files[index]
        if address >= end or not self.has_library(path):
            return b""
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return read_at(file.fileno(), offset + address - start, min(size, end - address))
        return b""

    def _stored(self, address: int, size: int) -> bytes | None:
        segment = self._segment_at(address)
        if segment is None or (inside := address - segment.start) >= segment.stored:
            return None
        return self._read(segment.offset + inside, min(size, segment.stored - inside))

    def has_library(self, path: str) -> bool:
        """Whether this machine has that very file: another build would give wrong names."""
        return self._code_of(path) is not None

    def _code_of(self, path: str) -> list[elf.Segment] | None:
        if path not in self._code:
            self._code[path] = elf.ask(path, lambda library: self._read_code(path, library))
        return self._code[path]

    def _read_code(self, path: str, library: elf.Elf) -> list[elf.Segment] | None:
        # A core keeps each library's first page, which holds its build id.
        kept = self._stored(self._headers.get(path, 0), _PAGE) or b""
        with open(path, "rb") as file:
            page = file.read(_PAGE)
        if kept[: len(page)] != page[: len(kept)]:
            return None
        return [segment for segment in library.segments() if segment.executable]

    def mappings(self) -> Iterator[Mapping]:
        for start, end, offset, path in self._files:
            if segment := self._segment_at(start):
                executable = segment.executable
            elif (code := self._code_of(path)) is not None:
                # gdb writes no segment at all for what it leaves out.
                executable = any(s.offset & -_PAGE <= offset < s.offset + s.stored for s in code)
            else:
                executable = True
            yield Mapping(start, end, executable, offset, ("", 0), path)
        named = set(self._file_starts)
        for segment in self._segments:
            if segment.executable and segment.start not in named:
                yield Mapping(segment.start, segment.start + segment.size, True, 0, ("", 0), "")

    def initial_environment(self) -> dict[str, str]:
        """It lies at the top of the main stack, just below the program's name."""
        if (stack := self._segment_at(self._strings_end)) is None:
            return {}
        start = max(stack.start, self._strings_end - _ENVIRONMENT_BYTES)
        strings = self.fetch(start, self._strings_end - start).rstrip(b"\0").rpartition(b"\0\0")[2]
        pairs = (each.partition("=") for each in strings.decode(errors="replace").split("\0"))
        return {name: value for name, equals, value in pairs if equals}
