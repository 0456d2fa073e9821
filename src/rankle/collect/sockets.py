"""Which socket is at the other end of which, from the kernel's tables."""

import ipaddress
import socket
import struct
from dataclasses import dataclass

from rankle.collect import procfs

# linux/netlink.h, linux/sock_diag.h and linux/unix_diag.h
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_UDIAG_SHOW_PEER, _UNIX_DIAG_PEER = 4, 2
_NO_COOKIE = (0xFFFFFFFF, 0xFFFFFFFF)


@dataclass(frozen=True)
class TcpSocket:
    local: str
    remote: str
    unsent: int


def tcp_sockets(pid: int) -> dict[int, TcpSocket]:
    """Those of the process's network namespace, by inode."""
    found = {}
    for table in ("tcp", "tcp6"):
        try:
            rows = procfs.read_text(f"/proc/{pid}/net/{table}").splitlines()[1:]
        except OSError:
            continue
        for row in map(str.split, rows):
            unsent = int(row[4].partition(":")[0], 16)
            found[int(row[9])] = TcpSocket(_address(row[1]), _address(row[2]), unsent)
    return found


def _address(text: str) -> str:
    digits, _, port = text.partition(":")
    raw = b"".join(bytes.fromhex(digits[at : at + 8])[::-1] for at in range(0, len(digits), 8))
    host = ipaddress.ip_address(raw)
    if isinstance(host, ipaddress.IPv6Address):
        return f"{host.ipv4_mapped or f'[{host}]'}:{int(port, 16)}"
    return f"{host}:{int(port, 16)}"


def unix_peer(inode: int) -> int | None:
    """Asks the kernel, not the socket. Works for sockets of our own network namespace."""
    request = struct.pack(
        "=BBHIIIII", socket.AF_UNIX, 0, 0, 0, inode, _UDIAG_SHOW_PEER, *_NO_COOKIE
    )
    header = struct.pack("=IHHII", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.settimeout(1)
            kernel.send(header + request)
            reply = kernel.recv(4096)
        kind, attribute, peer = struct.unpack_from("=4xH28xHI", reply)
    except (OSError, struct.error):
        return None
    return int(peer) if (kind, attribute) == (_SOCK_DIAG_BY_FAMILY, _UNIX_DIAG_PEER) else None
