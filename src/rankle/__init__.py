"""Says why a distributed training job hung or crashed: which rank, thread and line."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankle.api import capture, diagnose, load, save
    from rankle.model.errors import RankleError
    from rankle.model.report import Report
    from rankle.model.snapshot import Snapshot

__all__ = ["RankleError", "Report", "Snapshot", "capture", "diagnose", "load", "save"]

_TYPES = {"RankleError": "model.errors", "Report": "model.report", "Snapshot": "model.snapshot"}


def __getattr__(name: str) -> object:
    # On demand, so that `rankle --help` and Rankle's small helper processes start at once.
    if name not in __all__:
        raise AttributeError(f"module 'rankle' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rankle.{_TYPES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
