"""From what the user asked for to an engine. Each is imported on use."""

from dataclasses import dataclass

from rankle.cluster.engine import Engine
from rankle.model.errors import RankleError


@dataclass(frozen=True)
class Reach:
    slurm: str | None = None
    hosts: str | None = None
    via: str | None = None
    kube: str | None = None
    ray: bool = False
    namespace: str | None = None
    container: str | None = None
    ssh_options: str | None = None
    deadline: float = 20.0

    def engine(self) -> Engine | None:
        """None if no other node was asked for. Raises `RankleError`."""
        listed = self.via if self.hosts is None else self.hosts
        ways = [way for way in (self.slurm, listed, self.kube) if way is not None]
        if len(ways) + self.ray > 1:
            raise RankleError(
                "give only one of --slurm, --hosts (with or without --via), --kube, --ray"
            )
        if (self.namespace or self.container) and self.kube is None:
            raise RankleError("--namespace and --container need --kube")
        if self.ssh_options and (self.hosts is None or self.via):
            raise RankleError("--ssh-options needs --hosts, without --via")
        if not 0 < self.deadline < 1e6:
            raise RankleError("--deadline must be a positive number of seconds")
        if not (ways or self.ray):
            return None
        from rankle.cluster.commands import Kube, Ssh, Via
        from rankle.cluster.ray import Ray
        from rankle.cluster.slurm import Slurm

        if self.slurm is not None:
            return Slurm(self.slurm)
        if self.kube is not None:
            return Kube(self.kube, self.namespace, self.container)
        if self.via is not None:
            return Via(self.via, self.hosts)
        return Ray() if self.hosts is None else Ssh(self.hosts, self.ssh_options)
