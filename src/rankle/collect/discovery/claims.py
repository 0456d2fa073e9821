"""What one process says about its place in a job."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from rankle.collect.process.target import Target
from rankle.frameworks import torch
from rankle.frameworks.torch.probe.state import TorchState, rendezvous_arguments
from rankle.knowledge import catalog, cpython, secrets
from rankle.model.snapshot import LARGEST_WORLD

_LOCAL_FOLDERS = ("/tmp/", "/var/tmp/", "/dev/shm/")


@dataclass(frozen=True)
class Claim:
    joined: int | None = None
    """The rank that it has given to torch.distributed."""
    told: tuple[str, int] | None = None
    """A variable of its environment that holds a rank, perhaps its parent's."""
    index: int | None = None
    """Its number among its siblings."""
    variable: int | None = None
    """The value of a variable called `rank` in its code."""
    size: int | None = None
    launched: range = range(0)
    """The ranks that were started on this host with it."""
    spawned: int = 0
    """How many processes it started with `torch.multiprocessing.spawn`."""
    rendezvous: str = ""
    is_python: bool = False
    mark: str = ""
    """What its launcher and its scheduler call the job."""
    has_other_nodes: bool = False
    """Its launcher says that some ranks are started elsewhere."""

    @property
    def knows_its_rank(self) -> bool:
        return self.joined is not None or self.told is not None

    @property
    def meets_on_this_host(self) -> bool:
        try:
            address = urlsplit(self.rendezvous)
            if address.scheme == "file":
                return address.path.startswith(_LOCAL_FOLDERS)
            host = address.hostname or ""
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False


def _number(environment: Mapping[str, str], name: str) -> int | None:
    value = environment.get(name, "")
    valid = value.isascii() and value.isdigit() and len(value) < 9 and int(value) < LARGEST_WORLD
    return int(value) if valid else None


def claim_from_environment(environment: Mapping[str, str]) -> Claim:
    rendezvous = ""
    if "MASTER_ADDR" in environment and "MASTER_PORT" in environment:
        rendezvous = f"tcp://{environment['MASTER_ADDR']}:{environment['MASTER_PORT']}"
    index = _number(environment, "LOCAL_RANK")
    mark = " ".join(environment.get(name, "") for name in catalog.JOB_VARIABLES).strip()
    claim = Claim(index=index, rendezvous=rendezvous, mark=secrets.excerpt(mark, 200))
    for names in catalog.RANK_VARIABLES:
        if (rank := _number(environment, names.rank)) is None:
            continue
        size, local_size = _number(environment, names.size), _number(environment, names.local_size)
        launched = range(local_size or 0) if local_size == size else range(0)
        if "TORCHELASTIC_RUN_ID" in environment and index is not None and local_size:
            launched = range(rank - index, rank - index + local_size)
        elsewhere = bool(size and local_size and local_size < size)
        told = names.rank, rank
        return replace(claim, told=told, size=size, launched=launched, has_other_nodes=elsewhere)
    return claim


def read_claim(target: Target) -> Claim:
    environment = target.environment()
    secrets.learn(environment)
    told = claim_from_environment(environment)
    state = TorchState(target)
    joined, size, method = state.rank, None, state.init_method
    if state.groups:
        size = len(state.groups[0].members)
    index, variable, spawned = told.index, None, 0
    for thread in target.python_threads():
        if not state.groups and (arguments := rendezvous_arguments(thread.frames))[0] is not None:
            joined, size, method = arguments
        for frame in thread.frames:
            if torch.SPAWNED.matches(frame.described):
                index = frame.local("i").integer()
            elif torch.SPAWNS.matches(frame.described):
                spawned = frame.local("nprocs").integer() or 0
            elif cpython.FORKS.matches(frame.described):
                break  # The frames beyond are copies of its parent's.
            elif cpython.is_user_file(frame.code.file) and frame.visible.get("rank"):
                variable = frame.visible["rank"].integer()
    return replace(
        told,
        joined=joined,
        index=index,
        variable=variable,
        size=size or told.size,
        spawned=spawned,
        rendezvous=method.partition("?")[0] if method not in ("", "env://") else told.rendezvous,
        is_python=target.is_python,
    )
