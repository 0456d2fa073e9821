"""Finds the ThreadSanitizer runtime that suits a job."""

import contextlib
import glob
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rankle.collect.native import elf
from rankle.frameworks import sanitizers
from rankle.model.errors import RankleError

RUNTIME_VARIABLE = "RANKLE_SANITIZER_RUNTIME"
_NAME_IT = "or name it with --sanitizer-runtime"
_SYSTEM_FOLDERS = ("/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib*")
_SHARED_OBJECT = re.compile(r"\.so(\.\d+)*$")
_SECONDS_PER_FOLDER = 1.0


@dataclass(frozen=True)
class Runtime:
    path: str
    reason: str
    """Why this one, in words that can follow its path."""

    @property
    def soname(self) -> str:
        return next(iter(_linkage(self.path).get("soname", ())), os.path.basename(self.path))


def find_runtime(
    command: Sequence[str], environment: Mapping[str, str], named: str | None
) -> Runtime:
    """What the user asked for, else what the job's code needs, else what is installed."""
    if named := named or environment.get(RUNTIME_VARIABLE):
        if not elf.ask(named, lambda file: file.imports_or_exports("__tsan_default_options")):
            problem = "is no ThreadSanitizer runtime" if os.path.exists(named) else "does not exist"
            raise RankleError(f"{named} {problem}; give the path of a libtsan.so")
        return Runtime(os.path.abspath(named), "as asked")
    for library in preloaded(environment):
        if sanitizers.is_thread_runtime(library) and (path := _locate(library, environment)):
            return Runtime(path, "from LD_PRELOAD")
    for extension in _shared_objects(command, environment):
        linkage = _linkage(extension)
        for needed in filter(sanitizers.is_thread_runtime, linkage.get("needed", ())):
            lists = ":".join([*linkage.get("rpath", ()), *linkage.get("runpath", ())])
            folders = os.path.dirname(extension).join(re.split(r"\$\{?ORIGIN\}?", lists))
            if path := _locate(needed, environment, folders.split(":")):
                return Runtime(path, f"which {os.path.basename(extension)} needs")
            raise RankleError(f"{extension} needs {needed}: install that, {_NAME_IT}")
    if path := _from_compiler("libtsan.so", environment):
        return Runtime(path, "the compiler's")
    if path := _locate("libtsan.so.[0-9]", environment):
        return Runtime(path, "the system's")
    raise RankleError(
        "no ThreadSanitizer runtime was found: install libtsan2 (Debian, Ubuntu), "
        f"libtsan (Fedora, RHEL) or libsanitizer (conda), {_NAME_IT}"
    )


def preloaded(environment: Mapping[str, str]) -> list[str]:
    return environment.get("LD_PRELOAD", "").replace(":", " ").split()


def is_instrumented(path: str) -> bool | None:
    """Whether it was built with `-fsanitize=thread`. None if it cannot be read."""
    return elf.ask(path, lambda file: file.imports_or_exports("__tsan_init"))


def _locate(name: str, environment: Mapping[str, str], first: Sequence[str] = ()) -> str | None:
    """`name` may be a pattern; then the newest version in a folder is taken."""
    if "/" in name:
        return os.path.abspath(name) if os.path.isfile(name) else None
    folders = [*first, *environment.get("LD_LIBRARY_PATH", "").split(":")]
    if prefix := environment.get("CONDA_PREFIX"):
        folders.append(f"{prefix}/lib")
    for folder in (*map(glob.escape, filter(None, folders)), *_SYSTEM_FOLDERS):
        if found := [path for path in glob.glob(f"{folder}/{name}") if _linkage(path)]:
            return os.path.abspath(max(found))
    return _from_compiler(name, environment)


def _from_compiler(name: str, environment: Mapping[str, str]) -> str | None:
    for compiler in filter(None, (environment.get("CC"), "cc", "gcc")):
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            answer = subprocess.run(
                [*shlex.split(compiler), f"-print-file-name={name}"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=10,
                env={key: value for key, value in environment.items() if key != "LD_PRELOAD"},
            )
            # It may answer with the bare name, or with a linker script.
            path = os.fsdecode(answer.stdout.strip())
            if os.path.isabs(path) and _linkage(path):
                return os.path.realpath(path)
    return None


def _shared_objects(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[str]:
    """Those that the job might load, nearest first."""
    files = [os.path.abspath(word) for word in command[1:] if os.path.isfile(word)]
    yield from filter(_SHARED_OBJECT.search, files)
    folders = [os.path.dirname(file) for file in files if file.endswith(".py")]
    folders += [".", *environment.get("PYTHONPATH", "").split(":")]
    for program in (command[0], "python3"):
        if path := shutil.which(program, path=environment.get("PATH")):
            prefix = glob.escape(os.path.dirname(os.path.dirname(os.path.abspath(path))))
            folders += glob.glob(f"{prefix}/lib/python3*/site-packages")
    for folder in dict.fromkeys(map(os.path.abspath, filter(None, folders))):
        yield from _shared_objects_under(folder)


def _shared_objects_under(top: str) -> Iterator[str]:
    """Breadth first and for a limited time, since a data set may lie there too."""
    folders, give_up = [top], time.monotonic() + _SECONDS_PER_FOLDER
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if time.monotonic() > give_up:
                    return
                if entry.name.startswith((".", "__pycache__")):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif _SHARED_OBJECT.search(entry.name):
                    yield entry.path


def _linkage(path: str) -> dict[str, list[str]]:
    return elf.ask(path, elf.Elf.linkage) or {}
