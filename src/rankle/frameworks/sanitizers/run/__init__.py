"""Runs a job's Python interpreters under ThreadSanitizer. `sanitizer_gate.c` is the other end."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from rankle.frameworks.sanitizers import is_thread_runtime
from rankle.frameworks.sanitizers.run.options import log_path_in, option_variables
from rankle.frameworks.sanitizers.run.reports import ThreadSanitizer
from rankle.frameworks.sanitizers.run.runtime import Runtime, find_runtime, preloaded
from rankle.knowledge import plugins, sanitizers, secrets
from rankle.model.errors import RankleError
from rankle.watch.process.library import find_library
from rankle.watch.sanitize.launch import Sanitizer

_TRIAL_SECONDS = 60
_ADDRESSES_CLASH = re.compile(r"unexpected memory mapping|incompatible memory layout|personality")


def sanitizer_runtime(command: Sequence[str], environment: Mapping[str, str]) -> str:
    return find_runtime(command, environment, None).path


def prepare_sanitizer(
    command: Sequence[str], environment: Mapping[str, str], runtime_path: str | None
) -> Sanitizer:
    if (gate := find_library("sanitizer_gate", os.path.dirname(__file__))) is None:
        raise RankleError(
            "--sanitize needs Rankle's preloaded library: "
            "reinstall Rankle with a C compiler present, at a path without spaces"
        )
    runtime = find_runtime(command, environment, runtime_path)
    if set(runtime.path) & set(" :"):
        raise RankleError(f"{runtime.path} cannot be preloaded: its path has a space or a colon")
    try:
        folder = Path(tempfile.mkdtemp(prefix="rankle-sanitizer-"))
    except OSError as error:
        raise RankleError(f"no folder for the sanitizer's reports: {error}") from None
    own_options = environment.get("TSAN_OPTIONS", "")
    others = [each for each in preloaded(environment) if not is_thread_runtime(each)]
    launchers = (name for each in plugins.frameworks().values() for name in each.pure_launchers)
    notes = [f"Python runs under ThreadSanitizer, with {runtime.path} ({runtime.reason})"]
    variables = {
        **environment,
        **option_variables(own_options, folder),
        "LD_PRELOAD": " ".join([*others, gate]),
        "RANKLE_SANITIZER_LIBRARY": runtime.path,
        "RANKLE_SANITIZER_FOLDER": str(folder),
        "RANKLE_SANITIZER_LAUNCHERS": " ".join(launchers),
    }
    always_hangs = sanitizers.locks_across_fork_handlers(runtime.soname)
    if always_hangs or "OPENBLAS_NUM_THREADS" not in environment:
        variables["OPENBLAS_NUM_THREADS"] = "1"
        variables |= {"RANKLE_SANITIZER_ONE_BLAS_THREAD": "1"} if always_hangs else {}
        notes.append(
            "OPENBLAS_NUM_THREADS=1 is set, since a fork can hang in OpenBLAS's fork handler "
            "under ThreadSanitizer"
        )
    sanitizer = ThreadSanitizer(variables, notes, folder, log_path_in(own_options))
    if problem := _trial(sanitizer, runtime):
        shutil.rmtree(folder, ignore_errors=True)
        raise RankleError(problem)
    return sanitizer


def _trial(sanitizer: Sanitizer, runtime: Runtime) -> str | None:
    """Starts an interpreter as the job's will be. Returns what is wrong, and leaves no trace."""
    try:
        result = subprocess.run(
            [sys.executable, "-I", "-S", "-c", ""],
            env=sanitizer.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TRIAL_SECONDS,
        )
    except (OSError, subprocess.SubprocessError) as error:
        return f"{runtime.path} cannot start: {error}"
    started = (sanitizer.folder / "checked").exists()
    said = result.stderr
    for file in sanitizer.folder.iterdir():
        said += file.read_bytes()
        file.unlink()
    if started and not result.returncode:
        return None
    lines = said.decode(errors="replace").strip().splitlines() or [f"status {result.returncode}"]
    problem = f"{runtime.path} cannot start: {secrets.excerpt(lines[0], 200)}"
    if _ADDRESSES_CLASH.search("\n".join(lines)):
        return f"{problem}; allow the `personality` system call, or set vm.mmap_rnd_bits=28"
    return problem
