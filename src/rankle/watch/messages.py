"""The preloaded library, and what it sends. `preload.c` is the other end."""

import os
import signal
import socket
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from rankle.model.snapshot import Gap

INTERRUPT = signal.SIGRTMIN + 5
"""How the sidecar asks the pytest plugin to fail the running test."""
NO_LIBRARY = Gap(
    "stacks of crashes, and exceptions",
    "Rankle's preloaded library is missing, so crashes cannot be caught as they happen",
    "reinstall Rankle with a C compiler present, at a path without spaces",
)

_HEADER = struct.Struct("=iiiiQQq")
_CREDENTIALS = struct.Struct("=iII")
_LARGEST = _HEADER.size + (64 << 10)
_AT_ONCE = 256


def preload_library(name: str = "preload", folder: Path = Path(__file__).parent) -> Path | None:
    """LD_PRELOAD cannot name a path with a space or a colon in it."""
    found = next(folder.glob(f"_{name}*.so"), None)
    return found if found and not set(str(found)) & set(" :") else None


def watched_environment(environment: Mapping[str, str], address: str) -> dict[str, str]:
    if (library := preload_library()) is None:
        return dict(environment)
    # Last, since a sanitizer's runtime must be first.
    libraries = " ".join(filter(None, [environment.get("LD_PRELOAD"), str(library)]))
    return {**environment, "LD_PRELOAD": libraries, "RANKLE_WATCHER": address}


class Kind(IntEnum):
    CRASH = 1
    TRACEBACK = 2
    EXIT = 3


@dataclass(frozen=True)
class Message:
    pid: int
    kind: int
    tid: int
    number: int
    """A signal, or an exit status."""
    code: int
    address: int
    """Where a fault struck; for a signal that was sent (`code` is 0 or less), who sent it."""
    program_counter: int
    at: float
    text: bytes


class Listener:
    """A Unix socket in the abstract namespace: no port, and no file to leave behind."""

    def __init__(self) -> None:
        self.address = f"{os.getpid()}:rankle-{os.urandom(8).hex()}"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.bind("\0" + self.address)
        self.socket.listen(socket.SOMAXCONN)
        self.socket.setblocking(False)

    def receive(self) -> Iterator[Message]:
        """A process that waits for an answer is held until the next message is asked for."""
        for _ in range(_AT_ONCE):
            try:
                link, _ = self.socket.accept()
            except OSError:
                return
            with link:
                try:
                    peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                    pid, uid, _ = _CREDENTIALS.unpack(peer)
                    link.settimeout(0.5)
                    data = link.recv(_LARGEST) if os.geteuid() in (0, uid) else b""
                except OSError:
                    continue
                if len(data) >= _HEADER.size:
                    kind, tid, number, code, address, counter, at = _HEADER.unpack_from(data)
                    text = data[_HEADER.size :]
                    yield Message(pid, kind, tid, number, code, address, counter, at / 1e9, text)
