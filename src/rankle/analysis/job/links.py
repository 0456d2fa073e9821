"""Who is at the other end of a TCP connection, on whichever host."""

from collections import defaultdict
from collections.abc import Iterable

from rankle.model.snapshot import Link, Process


def address_of(end: str) -> str:
    return end.rpartition(":")[0]


def is_loopback(address: str) -> bool:
    """With or without its port."""
    return address.startswith(("127.", "localhost", "[::1]")) or address == "::1"


class Links:
    def __init__(self, processes: Iterable[Process]) -> None:
        self._ends: dict[tuple[str, str], list[tuple[Process, Link]]] = defaultdict(list)
        self._hosts: dict[str, set[str]] = defaultdict(set)
        for process in processes:
            for link in process.links:
                self._ends[link.local, link.remote].append((process, link))
                self._hosts[address_of(link.local)].add(process.host)

    def other_end(self, process: Process, link: Link) -> tuple[Process, Link] | None:
        """Hosts can use the same private addresses, so anything but one answer is none."""
        ends = self._ends.get((link.remote, link.local), [])
        if is_loopback(link.local):
            ends = [end for end in ends if end[0].host == process.host]
        # A forked child has its parent's sockets too, and comes after it.
        return ends[0] if len({each.host for each, _ in ends}) == 1 else None

    def host_at(self, end: str) -> str | None:
        hosts = self._hosts.get(address_of(end), set())
        return next(iter(hosts)) if len(hosts) == 1 and not is_loopback(end) else None
