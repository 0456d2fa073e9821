"""Which rank, pid, address and device go with which host, as far as anything says."""

import re
from collections import defaultdict
from collections.abc import Iterable

from rankle.model.events import Event
from rankle.model.snapshot import Role, Snapshot


class Places:
    """It reads the `place` events, and the processes. A host goes by its shortest name."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._hosts: dict[int, str] = {}
        self._names: dict[str, set[str]] = defaultdict(set)
        self._nodes: dict[str, str] = {}
        self._ranks: dict[tuple[str, str], set[tuple[str, int]]] = defaultdict(set)
        self.pids = {each.pid for each in snapshot.processes if each.pid > 0}
        for process in snapshot.processes:
            if process.rank is not None and process.role is not Role.LAUNCHER:
                bus = process.device.identity if process.device else ""
                self._add(process.host, process.rank, {"pid": str(process.pid), "bus": bus})
        for event in snapshot.events:
            self._add(event.host, event.rank, event.fields if event.kind == "place" else {})
        self.hosts = {*self._hosts.values()} - {""}
        """Those that are known to have run a rank."""
        named = {each.host for each in snapshot.processes} | {each.host for each in snapshot.events}
        self.named = {*map(short, named), *self._nodes.values()} - {""}

    def _add(self, host: str, rank: int | None, names: dict[str, str]) -> None:
        host = short(host)
        if host and rank is not None:
            self._hosts.setdefault(rank, host)
        for kind, name in names.items():
            if kind == "pid" and name.isdecimal():
                self.pids.add(int(name))
            if kind == "address" and host:
                self._names[name].add(host)
            elif kind == "node" and host:
                self._nodes[host] = short(name)
            elif rank is not None and name:
                self._ranks[kind, name].add((host, rank))

    def host_of(self, rank: int | None) -> str:
        return "" if rank is None else self._hosts.get(rank, "")

    def host_at(self, address: str) -> str:
        """The address itself, if no host is known to have it."""
        hosts = self._names.get(address.removeprefix("::ffff:"), set())
        return next(iter(hosts)) if len(hosts) == 1 else short(address)

    def writer_of(self, event: Event) -> str:
        """The host that printed it. What a node's tools print is often in a file named for it."""
        if host := short(event.host) or self.host_of(event.rank):
            return host
        shapes = ((each, rf"(?<![a-z\d]){re.escape(each)}(?![a-z\d]|-\d)") for each in self.named)
        named = [host for host, shape in shapes if re.search(shape, event.source, re.IGNORECASE)]
        return max(named, key=len, default="")

    def ranks_on(self, host: str) -> set[int]:
        return {rank for rank, each in self._hosts.items() if host in (each, self.node_of(each))}

    def rank_with(self, kind: str, name: str, host: str) -> int | None:
        """By its `pid`, or by its device's `bus` id. Hosts repeat both."""
        seen = self._ranks.get((kind, name), ())
        ranks = {r for at, r in seen if not host or self.node_of(at) in ("", self.node_of(host))}
        return ranks.pop() if len(ranks) == 1 else None

    def node_of(self, host: str) -> str:
        """A container has a host name of its own."""
        return self._nodes.get(host, host)

    def nodes_of(self, hosts: Iterable[str]) -> set[str]:
        return {self.node_of(self.host_at(host)) for host in hosts} - {"", "localhost"}


def short(host: str) -> str:
    return host if re.fullmatch(r"[\d.]+|.*:.*", host) else host.partition(".")[0]
