"""The adapters, one module a backend."""

from collections.abc import Callable

from rankle.frameworks.horovod.fuzz import Horovod
from rankle.frameworks.mpi.fuzz import Mpi
from rankle.frameworks.torch.fuzz import Torch
from rankle.fuzz.adapter import Backend
from rankle.model.errors import RankleError

_BACKENDS: dict[str, Callable[[str], Backend]] = {"torch": Torch, "horovod": Horovod, "mpi": Mpi}


def backend_named(name: str) -> Backend:
    """Raises `RankleError`."""
    family, _, variant = (f"torch:{name}" if name in ("gloo", "nccl") else name).partition(":")
    if family not in _BACKENDS or not (variant.isidentifier() or not variant):
        raise RankleError(f"--backend takes torch, torch:nccl, horovod or mpi, not `{name}`")
    return _BACKENDS[family](variant)
