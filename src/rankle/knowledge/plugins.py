"""Finds the frameworks: each package under `rankle.frameworks`, and each entry point of that name.

A package has its parts as modules, so that a stage loads only its own. An entry point may also
name a single module, which then stands for all its parts.
"""

import importlib
import importlib.metadata
import importlib.util
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

from rankle.knowledge import secrets
from rankle.knowledge.framework import Framework
from rankle.model.snapshot import Gap, GapKind

GROUP = "rankle.frameworks"

broken: dict[str, Gap] = {}
"""By framework: those that could not be loaded, or have failed to read a stack."""


@cache
def frameworks() -> dict[str, Framework]:
    """By name, in the order in which they are asked."""
    return {name: _framework(module) for name, module in _packages().items()}


@cache
def load(part: str) -> dict[str, ModuleType]:
    """That part of each framework which has it."""
    found = {}
    for name, package in _packages().items():
        with guarded(name):
            if not hasattr(package, "__path__"):
                found[name] = package
            elif importlib.util.find_spec(module := f"{package.__name__}.{part}"):
                found[name] = importlib.import_module(module)
    return found


def hooks(part: str, attribute: str) -> list[tuple[str, Any]]:
    """Each framework's name, and what that part of it defines under this name."""
    parts = load(part).items()
    return [(name, getattr(each, attribute)) for name, each in parts if hasattr(each, attribute)]


@contextmanager
def guarded(name: str, keep: Callable[[Gap], object] | None = None) -> Iterator[None]:
    """One framework's failure must not cost the diagnosis. Without `keep` it goes to `broken`."""
    try:
        yield
    except Exception as error:
        (keep or partial(broken.setdefault, name))(gap_for(name, error))


def gap_for(name: str, error: Exception) -> Gap:
    why = secrets.excerpt(f"its plug-in failed with `{type(error).__name__}: {error}`", 300)
    return Gap(f"what is known of {name}", why, "update or remove that plug-in", GapKind.PLUGIN)


def _framework(module: ModuleType) -> Framework:
    return getattr(module, "FRAMEWORK", None) or Framework()


@cache
def _packages() -> dict[str, ModuleType]:
    own = pkgutil.iter_modules(importlib.import_module(GROUP).__path__)
    modules = {each.name: f"{GROUP}.{each.name}" for each in own}
    for entry in importlib.metadata.entry_points(group=GROUP):
        modules.setdefault(entry.name, entry.module)
    found = {}
    for name in sorted(modules):
        with guarded(name):
            found[name] = importlib.import_module(modules[name])
            if not isinstance(_framework(found[name]), Framework):
                del found[name]
                raise TypeError("FRAMEWORK is no Framework")
    ordered: dict[str, ModuleType] = {}
    while found:
        later = {name for module in found.values() for name in _framework(module).before}
        # Where frameworks each want to be before the other, their names decide.
        first = min(found, key=later.__contains__)
        ordered[first] = found.pop(first)
    return ordered
