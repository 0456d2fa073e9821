"""Files that Rankle writes, and the snapshot's file format: gzip-compressed JSON."""

import contextlib
import gzip
import os
import stat
import tempfile

import msgspec
from msgspec.structs import asdict, replace

from rankle.model.errors import RankleError
from rankle.model.snapshot import FORMAT_VERSION, Snapshot
from rankle.packing import Tables, Unpacker, pack


class Packed(Snapshot, frozen=True):
    """A snapshot as it is written: with its processes in tables."""

    tables: Tables | None = None


class _Header(msgspec.Struct):
    format: int


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    """All or nothing, and readable by its owner alone. Raises `RankleError`."""
    try:
        if _is_special(path):
            with open(path, "wb") as stream:
                stream.write(data)
        else:
            _replace(os.path.realpath(path), data)
    except OSError as error:
        raise RankleError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def _is_special(path: str | os.PathLike[str]) -> bool:
    """A device or a pipe, such as /dev/null, must be written to and never replaced."""
    try:
        return not stat.S_ISREG(os.stat(path).st_mode) or os.fspath(path).startswith("/dev/std")
    except FileNotFoundError:
        return False


def _replace(path: str, data: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".rankle-")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def packed(snapshot: Snapshot) -> Packed:
    return Packed(**asdict(replace(snapshot, processes=())), tables=pack(snapshot.processes))


def unpacked(file: Packed, unpacker: Unpacker) -> Snapshot:
    """Raises `RankleError`, with words that can follow a file's name."""
    fields = asdict(file)
    try:
        if tables := fields.pop("tables"):
            fields["processes"] += unpacker.unpack(tables)
    except (IndexError, ValueError) as error:
        raise RankleError(f"is not a whole Rankle snapshot: {error}") from None
    return Snapshot(**fields)


def encode_snapshot(snapshot: Snapshot) -> bytes:
    return gzip.compress(msgspec.json.encode(packed(snapshot)), compresslevel=6, mtime=0)


def decode_snapshot(data: bytes) -> Snapshot:
    """From uncompressed JSON. Raises `RankleError`, with words that can follow a file's name."""
    try:
        version = msgspec.json.decode(data, type=_Header).format
        if version > FORMAT_VERSION:
            raise RankleError(f"is a snapshot of format {version}; update Rankle to read it")
        return unpacked(msgspec.json.decode(data, type=Packed), Unpacker())
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RankleError(f"is not a whole Rankle snapshot: {error}") from None
