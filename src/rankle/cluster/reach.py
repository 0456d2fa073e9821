"""From what the user asked for to an engine. Each is imported on use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rankle.cluster.engine import Engine
from rankle.knowledge import plugins
from rankle.model.errors import RankleError


@dataclass(frozen=True)
class Reach:
    frameworks: Mapping[str, str | None]
    """By name, the value of each one's flag: empty for a switch, None if it was not given."""
    hosts: str | None = None
    via: str | None = None
    kube: str | None = None
    namespace: str | None = None
    container: str | None = None
    ssh_options: str | None = None
    deadline: float = 20.0

    def engine(self) -> Engine | None:
        """None if no other node was asked for. Raises `RankleError`."""
        listed = self.via if self.hosts is None else self.hosts
        ways = [way for way in (*self.frameworks.values(), listed, self.kube) if way is not None]
        if len(ways) > 1:
            raise RankleError(
                "give only one of --slurm, --hosts (with or without --via), --kube, --ray"
            )
        if (self.namespace or self.container) and self.kube is None:
            raise RankleError("--namespace and --container need --kube")
        if self.ssh_options and (self.hosts is None or self.via):
            raise RankleError("--ssh-options needs --hosts, without --via")
        if not 0 < self.deadline < 1e6:
            raise RankleError("--deadline must be a positive number of seconds")
        if not ways:
            return None
        from rankle.cluster.commands import Kube, Ssh, Via

        if self.kube is not None:
            return Kube(self.kube, self.namespace, self.container)
        if self.via is not None:
            return Via(self.via, self.hosts)
        if self.hosts is not None:
            return Ssh(self.hosts, self.ssh_options)
        [name] = (name for name, value in self.frameworks.items() if value is not None)
        engines: dict[str, Callable[[str], Engine]] = dict(plugins.hooks("cluster", "ENGINE"))
        if name not in engines:
            raise RankleError(f"--{name} cannot be used: {plugins.broken[name].why}")
        return engines[name](ways[0])
