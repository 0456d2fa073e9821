"""Opens whatever it is given, and chooses the readers by content."""

import bz2
import codecs
import gzip
import io
import itertools
import json
import lzma
import os
import re
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import IO

from msgspec.structs import replace

from rankle.frameworks.torch.readers import recorder as flight_recorder
from rankle.frameworks.torch.readers.many_dumps import read_many
from rankle.knowledge import secrets
from rankle.model.errors import RankleError
from rankle.model.snapshot import Gap, Process, Snapshot
from rankle.model.wording import printable
from rankle.readers import formats
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.prefixes import rank_in_name
from rankle.readers.reader import BadInput
from rankle.readers.text import read_text
from rankle.storage.snapshots import decode_snapshot

DEEPEST_NESTING = 4
LARGEST_DOCUMENT = 1 << 30
"""For what has to be held whole: JSON, a pickle, a zip file inside something else."""
LARGEST_UNPACKED = 256 << 30
LARGEST_EXPANSION = 225
"""Beyond the first gigabyte. Real logs compress about 10 to 100 times."""
MOST_FILES = 500_000
_CHUNK = 2 << 20
_NOTICED_OF_A_FILE, _NOTICED_IN_ALL = 64 << 10, 512 << 10
_LARGEST_PASTED_JSON = 8 << 20
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    b"BZh9": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_JSON_START = re.compile(r'^[ \t]*(?:\{\s*"|\[\s*\{)', re.MULTILINE)
_KNOWN = "give logs, stack dumps, recorder dumps, cores or a saved snapshot"

CoreReader = Callable[[str], Process]
"""From the path of a core file. Raises `RankleError`."""


def read_sources(paths: Sequence[str], read_core: CoreReader) -> Snapshot:
    if not paths:
        raise RankleError("give at least one file, folder or archive")
    return secrets.masked(_Sources(read_core).read(paths))


class _Joined(io.RawIOBase):
    """Lets what has been looked at be read again, without seeking."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class _Sources:
    def __init__(self, read_core: CoreReader) -> None:
        self._read_core = read_core
        self._evidence = Evidence()
        self._snapshots: list[Snapshot] = []
        self._cores: list[Process] = []
        self._problems: list[Gap] = []
        self._done: set[str] = set()
        self._files = self._packed = self._unpacked = self._noticed = 0

    def read(self, paths: Sequence[str]) -> Snapshot:
        self._done = read_many(list(dict.fromkeys(paths)), self._evidence)
        for path in dict.fromkeys(paths):
            if path == "-":
                self._guarded(
                    "standard input", lambda: self._stream("standard input", sys.stdin.buffer, 0)
                )
            elif os.path.isdir(path):
                self._folder(path)
            else:
                self._file(path)
        if not (self._evidence.recognised or self._snapshots or self._cores):
            lines = [printable(f"{gap.what} {gap.why}") for gap in self._problems]
            raise RankleError(
                "\n".join(lines[:20] + [f"and {len(lines) - 20} more"] * (len(lines) > 20))
            )
        found, cores = self._evidence.snapshot(), self._cores
        problems = tuple(replace(gap, why=f"it {gap.why}") for gap in self._problems)
        if self._snapshots:
            damaged = tuple(gap for gap in problems if gap.help != _KNOWN)
            return _combined(self._snapshots, replace(found, gaps=damaged))
        return replace(found, processes=(*cores, *found.processes), gaps=(*found.gaps, *problems))

    def _folder(self, path: str) -> None:
        files: list[str] = []

        def unreadable(error: OSError) -> None:
            self._problems.append(
                Gap(str(error.filename), f"cannot be read: {error.strerror}", _KNOWN)
            )

        for folder, folders, names in os.walk(path, onerror=unreadable):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            # Opening a FIFO or a device that merely lies in the folder could block.
            files += filter(os.path.isfile, (os.path.join(folder, name) for name in sorted(names)))
        self._done |= read_many(files[:MOST_FILES], self._evidence)
        for file in files:
            self._file(file)
        if not files:
            self._problems.append(Gap(path, "holds no files", _KNOWN))

    def _file(self, path: str) -> None:
        name = os.fsencode(path).decode(errors="replace")

        def read() -> None:
            with open(path, "rb") as stream:
                self._stream(name, stream, 0, path if os.path.isfile(path) else None)

        if path not in self._done:
            self._guarded(name, read)

    def _guarded(self, name: str, read: Callable[[], None]) -> None:
        self._files += 1
        try:
            if self._files <= MOST_FILES:
                read()
            elif self._files == MOST_FILES + 1:
                raise BadInput(f"and the rest are past the limit of {MOST_FILES} files")
        except BadInput as error:
            self._problems.append(Gap(name, str(error), _KNOWN))
        except (*_DAMAGE, gzip.BadGzipFile) as error:
            self._problems.append(Gap(name, f"is damaged or cut short: {error}", "copy it again"))
        except (OSError, ValueError, NotImplementedError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or error
            self._problems.append(Gap(name, f"cannot be read: {reason}", "check the path"))

    def _chunks(self, stream: IO[bytes] | io.BufferedIOBase, depth: int) -> Iterator[bytes]:
        while True:
            chunk, damage = _fill(stream)
            if depth:
                self._unpacked += len(chunk)
            else:
                self._packed += len(chunk)
            allowed = min(LARGEST_UNPACKED, LARGEST_DOCUMENT + LARGEST_EXPANSION * self._packed)
            if self._unpacked > allowed:
                raise BadInput("unpacks to far more than any real log would")
            if chunk:
                yield chunk
            if damage:
                raise damage
            if not chunk:
                return

    def _stream(
        self, name: str, stream: IO[bytes] | io.BufferedIOBase, depth: int, path: str | None = None
    ) -> None:
        if depth > DEEPEST_NESTING:
            raise BadInput(f"is packed more than {DEEPEST_NESTING} levels deep")
        rest = self._chunks(stream, depth)
        head = next(rest, b"")
        chunks = itertools.chain([head], rest)
        if not head.strip() and len(head) < _CHUNK:
            raise BadInput("is empty")
        unpack = next((f for magic, f in _DECOMPRESSORS.items() if head.startswith(magic)), None)
        if unpack:
            self._stream(name, unpack(io.BufferedReader(_Joined(chunks))), depth + 1)
        elif head[257:262] == b"ustar":
            self._tar(name, io.BufferedReader(_Joined(chunks)), depth)
        elif head.startswith(b"PK\x03\x04"):
            self._packed += os.path.getsize(path) if path else 0
            self._zip(name, path or io.BytesIO(_whole(chunks)), depth)
        elif head.startswith(b"\x7fELF") and head[16:18] == b"\x04\x00":
            self._core(name, chunks, path)
        elif flight_recorder.is_pickle(head):
            flight_recorder.read_pickle(_whole(chunks), _origin(name), self._evidence)
        elif re.match(rb'\s*\{\s*"format"\s*:\s*\d', head):
            self._snapshot(name, chunks)
        else:
            self._text(name, _as_utf8(head, chunks))

    def _snapshot(self, name: str, chunks: Iterable[bytes]) -> None:
        try:
            self._snapshots.append(decode_snapshot(_whole(chunks)))
        except (RankleError, EOFError) as error:
            reason = (
                f"is not a whole Rankle snapshot: {error}" if isinstance(error, EOFError) else error
            )
            raise BadInput(str(reason)) from None

    def _tar(self, name: str, stream: IO[bytes], depth: int) -> None:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    self._member(f"{name}/{member.name}", partial(_itself, content), depth)

    def _zip(self, name: str, file: str | IO[bytes], depth: int) -> None:
        with zipfile.ZipFile(file) as archive:
            for member in sorted(archive.infolist(), key=lambda each: each.filename):
                if not member.is_dir() and "__MACOSX" not in member.filename:
                    self._member(f"{name}/{member.filename}", partial(archive.open, member), depth)

    def _member(self, name: str, content: Callable[[], IO[bytes]], depth: int) -> None:
        name = name.encode(errors="replace").decode()
        self._guarded(name, lambda: self._stream(name, content(), depth + 1))

    def _core(self, name: str, chunks: Iterable[bytes], path: str | None) -> None:
        with tempfile.NamedTemporaryFile(prefix="rankle-core-") as copy:
            if path is None:
                copy.writelines(chunks)
                copy.flush()
            try:
                process = self._read_core(path or copy.name)
            except RankleError as error:
                raise BadInput(str(error)) from None
        rank = rank_in_name(name) if process.rank is None else process.rank
        self._cores.append(replace(process, source=name, rank=rank))
        if process.groups:
            self._evidence.world_size = len(process.groups[0].members)
        frames = [frame for thread in process.threads for frame in thread.native]
        if all(frame.function == "??" for frame in frames):
            why = "names no function: it is cut short, or its libraries are not on this machine"
            self._problems.append(Gap(name, why, "explain it where the job ran"))

    def _text(self, name: str, chunks: Iterator[bytes]) -> None:
        head, problems = next(chunks, b""), len(self._problems)
        if self._noticed < _NOTICED_IN_ALL:
            # A log begins with its command and settings, which no reader keeps.
            secrets.notice(head[:_NOTICED_OF_A_FILE].decode(errors="replace"))
            self._noticed += min(len(head), _NOTICED_OF_A_FILE)
        start = head[:4096].lstrip()
        # One document is JSON; a log of one object a line is text.
        if _JSON_START.match(start.decode(errors="replace")) and formats.may_be_document(head):
            head, chunks = _whole(itertools.chain([head], chunks)), iter(())
            self._documents(name, head)
        elif len(head) < _LARGEST_PASTED_JSON and formats.may_be_document(head):
            self._documents(name, head)
        if name not in self._evidence.recognised or len(head) < _LARGEST_PASTED_JSON:
            read_text(itertools.chain([head], chunks), name, self._evidence, formats.TEXT_READERS)
        if name not in self._evidence.recognised and len(self._problems) == problems:
            raise BadInput("holds no stack, error or record of collectives that Rankle knows")

    def _documents(self, name: str, data: bytes) -> None:
        """JSON may stand among prose, and one paste may hold several ranks' documents."""
        text, position = data.decode(errors="replace"), 0
        for _ in range(4096):
            if not (match := _JSON_START.search(text, position)):
                return
            start = match.start() + len(match[0]) - len(match[0].lstrip())
            above = text[max(position, start - 2000) : start].splitlines()[::-1]
            origins = formats.origins_for(_origin(name), above)
            try:
                document, position = json.JSONDecoder().raw_decode(text, start)
            except (ValueError, RecursionError):
                if not flight_recorder.read_cut_json(text[start:], origins[0], self._evidence):
                    self._problems.append(
                        Gap(name, "holds JSON that is damaged or cut short", "copy it again")
                    )
                return
            for origin in origins:
                any(read(document, origin, self._evidence) for read in formats.JSON_READERS)


def _itself(stream: IO[bytes]) -> IO[bytes]:
    return stream


def _origin(name: str) -> Origin:
    return Origin(name, rank_in_name(name))


def _fill(stream: IO[bytes] | io.BufferedIOBase) -> tuple[bytes, Exception | None]:
    """A whole chunk, or what there was before the end or the damage."""
    parts, size = [], 0
    read = getattr(stream, "read1", stream.read)
    try:
        while size < _CHUNK and (part := read(_CHUNK - size)):
            parts.append(part)
            size += len(part)
    except _DAMAGE as error:
        return b"".join(parts), error
    return b"".join(parts), None


def _whole(chunks: Iterable[bytes]) -> bytes:
    data = io.BytesIO()
    for chunk in chunks:
        if data.write(chunk) and data.tell() > LARGEST_DOCUMENT:
            raise BadInput(f"is larger than {LARGEST_DOCUMENT >> 30} GB, the limit for a dump")
    return data.getvalue()


def _as_utf8(head: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    sample = head[:4096]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if sample.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return _transcode(chunks, "utf-32")
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return _transcode(chunks, "utf-16")
    if max(even, odd) > len(sample) // 3 and min(even, odd) < len(sample) // 50 + 1:
        return _transcode(chunks, "utf-16-le" if odd > even else "utf-16-be")
    # A log on a network file system may have runs of NULs, so those alone prove nothing.
    controls = len(re.findall(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]", sample))
    if controls > len(sample) // 30 or not head.strip(b"\0"):
        raise BadInput("is a binary file of no kind that Rankle knows")
    return itertools.chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)


def _transcode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return (decoder.decode(chunk).encode(errors="replace") for chunk in chunks)


def _combined(snapshots: list[Snapshot], beside: Snapshot) -> Snapshot:
    """A snapshot knows more than the files beside it, which add only their messages."""
    latest = max(snapshots, key=lambda each: each.taken_at or 0)
    processes, gaps = list(latest.processes), list(latest.gaps)
    for other in snapshots:
        if other is latest:
            continue
        apart = {p.rank for p in other.processes if p.rank is not None}.isdisjoint(
            p.rank for p in processes
        )
        if apart or (other.has_endings and latest.has_endings):
            processes += other.processes
        else:
            gaps.append(
                Gap("an earlier snapshot", "the latest one was used", "explain it by itself")
            )
    return replace(
        latest,
        processes=tuple(processes),
        gaps=(*gaps, *beside.gaps),
        events=(*latest.events, *beside.events),
    )
