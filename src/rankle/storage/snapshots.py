"""The snapshot's file format: gzip-compressed JSON."""

import gzip

import msgspec
from msgspec.structs import asdict, replace

from rankle.model.errors import RankleError
from rankle.model.snapshot import FORMAT_VERSION, Snapshot
from rankle.storage import format1
from rankle.storage.files import encode_json
from rankle.storage.packing import Tables, Unpacker, pack


class Packed(Snapshot, frozen=True):
    """A snapshot as it is written: with its processes in tables."""

    tables: Tables | None = None


class _Header(msgspec.Struct):
    format: int
    tables: msgspec.Raw = msgspec.Raw()
    processes: msgspec.Raw = msgspec.Raw()


class NoSnapshot(RankleError):
    """Other JSON with a `format`, such as a hunt's state or one of its seeds."""


def packed(snapshot: Snapshot) -> Packed:
    fields = asdict(replace(snapshot, format=FORMAT_VERSION, processes=()))
    return Packed(**fields, tables=pack(snapshot.processes))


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
    return gzip.compress(encode_json(packed(snapshot)), compresslevel=6, mtime=0)


def _from_format_1(data: bytes) -> bytes:
    try:
        return msgspec.json.encode(format1.migrated(msgspec.json.decode(data)))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise RankleError(f"is not a whole Rankle snapshot: {error!r}") from None


def decode_snapshot(data: bytes) -> Snapshot:
    """From uncompressed JSON. Raises `RankleError`, with words that can follow a file's name."""
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.format > FORMAT_VERSION:
            raise RankleError(f"is a snapshot of format {header.format}; update Rankle to read it")
        if not (header.tables or header.processes):
            raise NoSnapshot("is JSON, but no Rankle snapshot")
        if header.format < FORMAT_VERSION:
            data = _from_format_1(data)
        return unpacked(msgspec.json.decode(data, type=Packed), Unpacker())
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RankleError(f"is not a whole Rankle snapshot: {error}") from None
