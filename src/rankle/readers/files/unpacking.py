"""Finds the files in folders and archives, and streams each, within limits on their size."""

import gzip
import io
import itertools
import lzma
import os
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import IO, cast

from xopen import xopen

from rankle.model.snapshot import Gap, GapKind
from rankle.readers.reader import WHAT_TO_GIVE, BadInput

DEEPEST_NESTING = 4
LARGEST_DOCUMENT = 1 << 30
"""For what has to be held whole: JSON, a pickle, a zip file inside something else."""
LARGEST_UNPACKED = 256 << 30
LARGEST_EXPANSION = 225
"""Beyond the first gigabyte. Real logs compress about 10 to 100 times."""
MOST_FILES = 500_000
_CHUNK = 2 << 20
_PIECE = 128 << 10
"""A decompressor is asked for this much at a time: damage may cost the whole piece."""
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class Content:
    name: str
    head: bytes
    """Its first megabytes."""
    rest: Iterator[bytes]
    path: str | None
    """Where it lies, if it is a file by itself."""

    def chunks(self) -> Iterator[bytes]:
        return itertools.chain([self.head], self.rest)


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


class Unpacker:
    def __init__(self, take: Callable[[Content], None]) -> None:
        self.problems: list[Gap] = []
        """Each one's `why` follows the file's name."""
        self._take = take
        self._files = self._packed = self._unpacked = 0

    def files_in(self, folder: str) -> list[str]:
        files: list[str] = []

        def unreadable(error: OSError) -> None:
            why = f"cannot be read: {error.strerror}"
            self.problems.append(Gap(str(error.filename), why, WHAT_TO_GIVE))

        for parent, folders, names in os.walk(folder, onerror=unreadable):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            # Opening a FIFO or a device that merely lies in the folder could block.
            files += filter(os.path.isfile, (os.path.join(parent, name) for name in sorted(names)))
        if not files:
            self.problems.append(Gap(folder, "holds no files", WHAT_TO_GIVE, GapKind.MISSING))
        return files

    def read(self, path: str) -> None:
        if path == "-":
            self._file("standard input", lambda: nullcontext(sys.stdin.buffer), 0)
        else:
            name = os.fsencode(path).decode(errors="replace")
            opened = cast(_Opener, partial(open, path, "rb"))
            self._file(name, opened, 0, path if os.path.isfile(path) else None)

    def _file(self, name: str, opened: _Opener, depth: int, path: str | None = None) -> None:
        name = name.encode(errors="replace").decode()
        self._files += 1
        try:
            if self._files <= MOST_FILES:
                with opened() as stream:
                    self._unpack(name, self._chunks(stream, depth), depth, path)
            elif self._files == MOST_FILES + 1:
                raise BadInput(f"and the rest are past the limit of {MOST_FILES} files")
        except BadInput as error:
            self.problems.append(Gap(name, error.why, error.help, error.kind))
        except _DAMAGE as error:
            self.problems.append(Gap(name, f"is damaged or cut short: {error}", "copy it again"))
        except (OSError, ValueError, RuntimeError) as error:
            why = f"cannot be read: {getattr(error, 'strerror', None) or error}"
            kind = GapKind.MISSING if isinstance(error, FileNotFoundError) else GapKind.UNREAD
            self.problems.append(Gap(name, why, "check the path", kind))

    def _unpack(self, name: str, chunks: Iterator[bytes], depth: int, path: str | None) -> None:
        if depth > DEEPEST_NESTING:
            raise BadInput(f"is packed more than {DEEPEST_NESTING} levels deep")
        content = Content(name, head := next(chunks, b""), chunks, path)
        if not head.strip() and len(head) < _CHUNK:
            raise BadInput("is empty", GapKind.UNRECOGNISED)
        stream = io.BufferedReader(_Joined(content.chunks()))
        if (unpacked := _decompressed(stream, head)) is not stream:
            self._unpack(name, self._chunks(unpacked, depth + 1, is_packed=True), depth + 1, None)
        elif head[257:262] == b"ustar":
            with tarfile.open(fileobj=stream, mode="r|") as tar:
                for entry in tar:
                    if entry.isfile() and (inner := tar.extractfile(entry)):
                        self._file(f"{name}/{entry.name}", inner.__enter__, depth + 1)
        elif head.startswith(b"PK\x03\x04"):
            self._packed += os.path.getsize(path) if path else 0
            with zipfile.ZipFile(path or io.BytesIO(whole(content.chunks()))) as archive:
                for member in sorted(archive.infolist(), key=lambda each: each.filename):
                    if not member.is_dir() and "__MACOSX" not in member.filename:
                        opened = partial(archive.open, member)
                        self._file(f"{name}/{member.filename}", opened, depth + 1)
        else:
            self._take(content)

    def _chunks(self, stream: IO[bytes], depth: int, *, is_packed: bool = False) -> Iterator[bytes]:
        while True:
            chunk, damage = _fill(stream, is_packed=is_packed)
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


def _decompressed(stream: IO[bytes], head: bytes) -> IO[bytes]:
    """The stream itself, if it is not compressed. It has no name, so xopen goes by its content."""
    # xopen's gzip drops the read that meets a cut, and with it the last lines of a killed job.
    if head.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=stream))
    return xopen(stream, "rb", threads=0)


def _fill(stream: IO[bytes], *, is_packed: bool) -> tuple[bytes, Exception | None]:
    """A whole chunk, or what there was before the end or the damage."""
    parts, size = [], 0
    read, most = getattr(stream, "read1", stream.read), _PIECE if is_packed else _CHUNK
    try:
        while size < _CHUNK and (part := read(min(most, _CHUNK - size))):
            parts.append(part)
            size += len(part)
    except Exception as error:
        # Each decompressor has its own type for damage.
        is_damage = is_packed and not isinstance(error, BadInput)
        return b"".join(parts), EOFError(error) if is_damage else error
    return b"".join(parts), None


def whole(chunks: Iterable[bytes]) -> bytes:
    data = io.BytesIO()
    for chunk in chunks:
        if data.write(chunk) and data.tell() > LARGEST_DOCUMENT:
            raise BadInput(f"is larger than {LARGEST_DOCUMENT >> 30} GB, the limit for a dump")
    return data.getvalue()
