"""A folder on a shared file system, through which the watchers of one job confer.

It exists only while they do. Whoever makes it leads; the others put their shares in and wait for
the leader's notice. Nobody compares clocks: a leader shows that it lives by changing a file.
"""

import contextlib
import errno
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from rankle.storage.files import make_folder, refuse_planted_links, remove_empty

_PREFIX = ".joint-"
_BEAT_SECONDS = 0.5
_DEAD_AFTER = 6.0


def polls(seconds: float) -> Iterator[float]:
    """Yields the time that has passed, ever less often: thousands of nodes may be asking."""
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        yield elapsed
        time.sleep(min(0.5, 0.03 + elapsed / 10))


class Meeting:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._over = threading.Event()
        self._made: list[Path] = []

    @classmethod
    def named(cls, parent: Path, name: str) -> "Meeting":
        return cls(parent / (_PREFIX + name))

    @classmethod
    def convene(cls, parent: Path, name: str, call: bytes) -> "Meeting | None":
        """None if one of that name is under way. Raises `OSError`."""
        meeting = cls.named(parent, name)
        meeting._made = make_folder(parent)
        draft = None
        try:
            draft = Path(tempfile.mkdtemp(dir=parent, prefix=".draft-"))
            (draft / "call").write_bytes(call)
            draft.rename(meeting._path)
        except OSError as error:
            if draft:
                shutil.rmtree(draft, ignore_errors=True)
            remove_empty(meeting._made)
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return None
            raise
        threading.Thread(target=meeting._beat, daemon=True).start()
        return meeting

    @classmethod
    def under_way(cls, parent: Path) -> list["Meeting"]:
        try:
            refuse_planted_links(parent)
            # Opening a folder makes NFS forget which names it has found missing there.
            os.close(os.open(parent.parent, os.O_RDONLY))
            return [cls(parent / name) for name in os.listdir(parent) if name.startswith(_PREFIX)]
        except OSError:
            return []

    def names(self) -> list[str]:
        try:
            return os.listdir(self._path)
        except OSError:
            return []

    def read(self, name: str) -> bytes | None:
        try:
            return (self._path / name).read_bytes()
        except OSError:
            return None

    def write(self, name: str, data: bytes) -> bool:
        """Whole or not at all. The meeting may be over by now, or the disk full."""
        draft = self._path / f"{name}.draft"
        try:
            draft.write_bytes(data)
            draft.replace(self._path / name)
        except OSError:
            self.remove(draft.name)
            return False
        return True

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self._path / name).unlink()

    def await_file(self, name: str, call: bytes, seconds: float) -> bytes | None:
        """None if the meeting ends without it. One whose leader has died is cleared away."""
        beat, beat_at = None, 0.0
        for elapsed in polls(seconds):
            data = self.read(name) if name in self.names() else None
            if data or self.read("call") != call:
                return data
            if (latest := self.read("beat")) != beat:
                beat, beat_at = latest, elapsed
            elif elapsed - beat_at > _DEAD_AFTER:
                self.close()
        return None

    def close(self) -> None:
        self._over.set()
        closed = self._path.with_name(f".over-{os.urandom(8).hex()}")
        try:
            self._path.rename(closed)
        except OSError as error:
            # A full disk may have no room for the new name.
            closed = self._path if error.errno in (errno.ENOSPC, errno.EDQUOT) else closed
        shutil.rmtree(closed, ignore_errors=True)
        remove_empty(self._made)  # If the job has had no incident.

    def _beat(self) -> None:
        while not self._over.wait(_BEAT_SECONDS):
            self.write("beat", os.urandom(8))
