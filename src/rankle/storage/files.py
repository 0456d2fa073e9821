"""Writes files atomically, and for their owner alone."""

import contextlib
import errno
import os
import re
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec

from rankle.model.errors import RankleError

_MOST_LINKS = 40
_CONTROLS = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class WriteError(RankleError):
    def __init__(self, path: str | os.PathLike[str], reason: str | None) -> None:
        super().__init__(f"cannot write {os.fspath(path)}: {reason}")
        self.reason = reason


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    """All or nothing, and readable by its owner alone. Raises `WriteError`."""
    try:
        refuse_planted_links(path)
        if _is_special(path):
            with open(path, "wb") as stream:
                stream.write(data)
        else:
            _replace(os.path.realpath(path), data)
    except OSError as error:
        raise WriteError(path, error.strerror) from None


def refuse_planted_links(path: str | os.PathLike[str], depth: int = 0) -> None:
    """Where others may write, their links could send our files anywhere. Raises `OSError`."""
    whole = Path(path).absolute()
    for link in filter(os.path.islink, (whole, *whole.parents)):
        if depth > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        owner, folder = link.lstat().st_uid, link.parent.stat()
        # A team may well share a link on the way, such as one to its scratch space.
        sharing = stat.S_IWOTH | stat.S_IWGRP * (link == whole and not depth)
        if folder.st_mode & sharing and owner not in (os.geteuid(), 0, folder.st_uid):
            raise OSError(errno.EACCES, f"{link} is another user's link, in a shared folder")
        refuse_planted_links(Path(os.path.realpath(link.parent), os.readlink(link)), depth + 1)


def make_folder(path: str | os.PathLike[str]) -> list[Path]:
    """Also where a link leads. Returns those that it made, innermost first. Raises `OSError`."""
    refuse_planted_links(path)
    real = Path(os.path.realpath(path))
    missing = [each for each in (real, *real.parents) if not os.path.lexists(each)]
    try:
        os.makedirs(real, exist_ok=True)
    except FileExistsError:
        raise OSError(errno.ENOTDIR, f"{real} is not a folder") from None
    except OSError:
        remove_empty(missing)
        raise
    return missing


def remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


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


def encode_json(value: object, *, indent: int = 0) -> bytes:
    """Also escapes the characters that JSON allows, but that a terminal or an editor acts on."""
    data = msgspec.json.encode(value)
    data = msgspec.json.format(data, indent=indent) if indent else data
    if data.isascii() and b"\x7f" not in data:
        return data
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()
