"""`rankle fuzz`: checks what was asked, and keeps the search within its time."""

import contextlib
import importlib.util
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rankle.fuzz.adapter import Backend
from rankle.fuzz.programs import MOST_RANKS
from rankle.knowledge import secrets
from rankle.model.errors import RankleError
from rankle.output import Outputs
from rankle.watch.incidents import first_snapshot, new_folder
from rankle.watch.process.guard import Stop, guarded

_CLOSING_SECONDS = 3.0
"""Kept back for ending the ranks and writing the report."""
_MARK = "rankle facts: "


@dataclass(frozen=True)
class FuzzOptions:
    ranks: int = 2
    seconds: float = 60.0
    seed: int | None = None
    python: str | None = None
    until_failure: bool = False
    folder: str = "rankle-incidents"

    def __post_init__(self) -> None:
        if not 2 <= self.ranks <= MOST_RANKS:
            raise RankleError(f"--ranks must be from 2 to {MOST_RANKS}")
        if not 0 < self.seconds < math.inf:
            raise RankleError("--seconds must be a positive number")


def fuzz(backend: Backend, options: FuzzOptions, outputs: Outputs) -> int:
    """The exit status. Raises `RankleError`."""
    deadline = time.monotonic() + options.seconds
    if importlib.util.find_spec("hypothesis") is None:
        raise RankleError("fuzz needs Hypothesis: install Rankle with its extra, `rankle[fuzz]`")
    outputs.check_folders()
    if not (interpreter := shutil.which(options.python or sys.executable)):
        advice = "install one, or mend the path"
        raise RankleError(f"--python: there is no interpreter at {options.python}; {advice}")
    python = os.path.abspath(interpreter)
    seed = random.randrange(1 << 31) if options.seed is None else options.seed

    def work(stop: Stop) -> int:
        stop.deadline = deadline - min(_CLOSING_SECONDS, options.seconds / 4)
        backend.configure(python, options.ranks, _inspect(backend, python, deadline, stop))
        with new_folder(options.folder, "fuzz") as folder:
            with tempfile.TemporaryDirectory(prefix="rankle-fuzz-") as scratch:
                # Hypothesis would otherwise keep its caches in the current folder.
                os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = scratch
                from rankle.fuzz.search import Search
                from rankle.fuzz.summary import summarise

                search = Search(backend, seed, folder, Path(scratch), stop)
                search.run(until_failure=options.until_failure)
            report = summarise(search)
        incidents = (found.folder for found in search.found.values())
        return outputs.deliver(first_snapshot(incidents), report)

    return guarded(work)


def _inspect(backend: Backend, python: str, deadline: float, stop: Stop) -> dict[str, str]:
    tell = f"print({_MARK!r} + __import__('json').dumps({{k: str(v) for k, v in facts.items()}}))"
    try:
        # From elsewhere, since a folder here may bear the backend's name.
        process = subprocess.Popen(
            [python, "-c", f"{backend.inspection}\n{tell}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            cwd="/",
        )
    except OSError as error:
        raise RankleError(f"--python: {python} cannot be run: {error.strerror}") from None
    output = None
    while output is None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            output = process.communicate(timeout=0.1)[0]
        if output is None and (stop.is_asked or time.monotonic() > deadline):
            raise RankleError(
                f"{python} had not yet imported {backend.module}: give more --seconds"
            )
    if _MARK in output:
        return msgspec.json.decode(output.partition(_MARK)[2].split("\n")[0], type=dict[str, str])
    last = secrets.excerpt(output.strip().rpartition("\n")[2], 200) or "it said nothing"
    raise RankleError(
        f"{python} cannot import {backend.module} ({last}): "
        f"`pip install {backend.install}` there, or name another interpreter with --python"
    )
