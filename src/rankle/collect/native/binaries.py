"""The executable and libraries that a process has mapped."""

import bisect
import mmap
import os
import re
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import BinaryIO

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from rankle.collect.linux.procfs import Mapping
from rankle.collect.native import libdw
from rankle.knowledge.glibc import library_name
from rankle.model.threads import Frame

_SYMBOL = struct.Struct("<IBBHQQ")
_LINES_NOT_WORTH_READING = re.compile(r"(lib)?python")


class Binary:
    """One ELF file. Answers are kept, since every rank asks the same questions."""

    def __init__(self, file: BinaryIO) -> None:
        elf = ELFFile(file)
        self._segments = [
            (segment["p_offset"], segment["p_filesz"], segment["p_vaddr"])
            for segment in elf.iter_segments("PT_LOAD")
        ]
        self.variables = [
            range(segment["p_vaddr"], segment["p_vaddr"] + segment["p_memsz"])
            for segment in elf.iter_segments("PT_LOAD")
            if segment["p_flags"] & P_FLAGS.PF_W
        ]
        headers = {section.name: section.header for section in elf.iter_sections()}
        self._symbol_tables = [
            (headers[table]["sh_offset"], headers[table]["sh_size"], headers[names])
            for table, names in ((".dynsym", ".dynstr"), (".symtab", ".strtab"))
            if table in headers and names in headers
        ]
        constants = headers.get(".rodata")
        self._constants = (constants["sh_offset"], constants["sh_size"]) if constants else (0, 0)
        self._has_lines = ".debug_line" in headers
        self._bytes = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self._module = libdw.Module(file.fileno())
        self._lock = threading.Lock()
        self.rule_at = cache(self._module.rule_at)
        self._frames_at = cache(self._describe)
        self._symbol = cache(self._find_symbol)
        self.text_after = cache(self._text_after)

    def bias(self, mapping: Mapping) -> int:
        """What to add to the file's addresses, given one of its executable mappings."""
        size = mapping.end - mapping.start
        offset, _, address = max(
            self._segments,
            key=lambda s: min(s[0] + s[1], mapping.offset + size) - max(s[0], mapping.offset),
        )
        return int(mapping.start - mapping.offset + offset - address)

    def frames_at(self, address: int, path: str) -> tuple[Frame, ...]:
        """More than one where functions are inlined; innermost first."""
        with self._lock:
            return self._frames_at(address, path)

    def symbol(self, name: str) -> int | None:
        with self._lock:
            return self._symbol(name)

    def _describe(self, address: int, path: str) -> tuple[Frame, ...]:
        outer = Frame(self._module.function_at(address) or "??", library=path)
        wants_line = self._has_lines and not _LINES_NOT_WORTH_READING.match(library_name(outer))
        if not (wants_line and (position := self._module.line_at(address))):
            return (outer,)
        frames = []
        for function, file, line in self._module.inlined_at(address):
            frames.append(Frame(function, *position, library=path))
            position = file, line
        return *frames, Frame(outer.function, *position, library=path)

    def _find_symbol(self, name: str) -> int | None:
        # Two byte searches: walking libtorch's half a million symbols would take seconds.
        for start, size, names in self._symbol_tables:
            first = names["sh_offset"]
            for at in self._occurrences(name.encode() + b"\0", first, names["sh_size"]):
                for entry in self._occurrences(struct.pack("<I", at - first), start, size):
                    if (entry - start) % _SYMBOL.size == 0:
                        _, _, _, section, value, _ = _SYMBOL.unpack_from(self._bytes, entry)
                        if section:
                            return int(value)
        return None

    def _text_after(self, prefix: str) -> str:
        """The rest of the first string constant that goes on from `prefix` with a digit."""
        for at in self._occurrences(prefix.encode(), *self._constants):
            rest = self._bytes[at + len(prefix) : at + len(prefix) + 64].partition(b"\0")[0]
            if rest[:1].isdigit():
                return rest.decode(errors="replace")
        return ""

    def _occurrences(self, needle: bytes, start: int, size: int) -> Iterator[int]:
        # A window at a time, each dropped after use, so that the search adds little to our size.
        window = 4 << 20
        for low in range(start, start + size, window):
            high = min(low + window + len(needle) - 1, start + size)
            at = low - 1
            while (at := self._bytes.find(needle, at + 1, high)) >= 0:
                yield at
            self._bytes.madvise(mmap.MADV_DONTNEED)


_binaries: dict[tuple[int, int, int], Binary] = {}
_binaries_lock = threading.Lock()


def open_binary(path: str) -> Binary | None:
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            facts = os.fstat(file.fileno())
            identity = facts.st_dev, facts.st_ino, facts.st_mtime_ns
            with _binaries_lock:
                if identity not in _binaries:
                    _binaries[identity] = Binary(file)
                return _binaries[identity]
    except (OSError, ELFError, ValueError):
        return None


class AddressSpace:
    def __init__(
        self, mappings: Sequence[Mapping], paths_of: Callable[[Mapping], Sequence[str]]
    ) -> None:
        self.mappings = mappings
        self._starts = [mapping.start for mapping in mappings]
        self._paths_of = paths_of
        self._loaded: dict[int, tuple[Binary, int] | None] = {}

    def mapping_at(self, address: int) -> Mapping | None:
        index = bisect.bisect_right(self._starts, address) - 1
        return self.mappings[index] if index >= 0 and address < self.mappings[index].end else None

    def load(self, mapping: Mapping) -> tuple[Binary, int] | None:
        """The file behind an executable mapping, and its bias."""
        if mapping.start not in self._loaded:
            binary = next(filter(None, map(open_binary, self._paths_of(mapping))), None)
            self._loaded[mapping.start] = (binary, binary.bias(mapping)) if binary else None
        return self._loaded[mapping.start]

    def libraries(self, pattern: str) -> list[Mapping]:
        """Executable mappings whose file name matches."""
        return [
            mapping
            for mapping in self.mappings
            if mapping.executable and re.match(pattern, mapping.path.rpartition("/")[2])
        ]

    def symbol(self, mapping: Mapping, name: str) -> int | None:
        if (loaded := self.load(mapping)) and (value := loaded[0].symbol(name)) is not None:
            return value + loaded[1]
        return None
