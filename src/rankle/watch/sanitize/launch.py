"""Runs a job's Python interpreters under ThreadSanitizer, and collects what it reports.

    sanitizer = prepare(command, environment)   # Raises `RankleError`.
    ...                                         # Start the job with `sanitizer.environment`.
    reports = sanitizer.collect(ranks_by_pid)   # `diagnose(reports.added_to(snapshot))`
    sanitizer.close()

`sanitizer_gate.c` is the other end.
"""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rankle.collect.process.source import source_of
from rankle.frameworks.sanitizers.readers import SIDES, events_in
from rankle.knowledge import sanitizers, secrets
from rankle.model.errors import RankleError
from rankle.model.events import Event
from rankle.model.snapshot import Gap, Snapshot
from rankle.model.threads import Frame
from rankle.watch.process.messages import preload_library
from rankle.watch.sanitize.runtime import Runtime, find_runtime, is_instrumented, preloaded

_LONGEST_LOG = 16 << 20
_TRIAL_SECONDS = 60
_OWN_LOG_PATH = re.compile(r"""(?:^|[\s:,])log_path=(?:"([^"]*)"|'([^']*)'|([^\s:,]+))""")
_OWN_ENDING = re.compile(r"(^|[\s:,])(exitcode=|halt_on_error=(1|true|yes))")


@dataclass(frozen=True)
class Reports:
    events: tuple[Event, ...]
    gaps: tuple[Gap, ...]
    text: str
    """All of them as the sanitizer wrote them. An incident's folder masks them."""

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        events, gaps = secrets.masked((self.events, self.gaps))
        return replace(snapshot, events=(*snapshot.events, *events), gaps=(*snapshot.gaps, *gaps))


@dataclass(frozen=True)
class Sanitizer:
    environment: Mapping[str, str]
    """The whole environment for the job."""
    notes: tuple[str, ...]
    """What was changed for the job, to be told to the user."""
    folder: Path
    own_log_path: str | None
    """Where the user's TSAN_OPTIONS asked for the reports."""

    def collect(self, ranks: Mapping[int, int]) -> Reports:
        """What has been reported so far. `ranks` is by process id."""
        events: list[Event] = []
        gaps, texts = [], []
        instrumented = functools.cache(is_instrumented)
        for pid, log in self._logs():
            with contextlib.suppress(OSError), log.open(errors="replace") as stream:
                text, rank = stream.read(_LONGEST_LOG), ranks.get(pid)
                who = f"process {pid}" if rank is None else f"rank {rank}"
                events += map(_with_source, events_in(text, pid, rank, instrumented))
                texts.append(f"{who}:\n{text}")
                if stream.read(1):
                    why = f"only the first {_LONGEST_LOG >> 20} MB were read"
                    gaps.append(Gap(f"later races of {who}", why, "mend or suppress these first"))
                if fatal := sanitizers.GIVES_UP.search(text):
                    why = f"ThreadSanitizer gave up: {secrets.excerpt(fatal[0], 200)}"
                    gaps.append(Gap(f"later races of {who}", why, "try a newer runtime"))
        if (self.folder / "unchecked").exists():
            why = "the runtime could not be loaded into it"
            gaps.append(Gap("races in one of the interpreters", why, "look in the job's log"))
        elif not texts and not (self.folder / "checked").exists():
            why = "no Python interpreter on this host was seen to start under ThreadSanitizer"
            advice = "have the command keep LD_PRELOAD and the RANKLE_ variables"
            gaps.append(Gap("races", why, advice))
        return Reports(tuple(events), tuple(gaps), "\n".join(texts))

    def bytes_reported(self) -> int:
        """Cheap, to tell whether `collect` could have news."""
        with contextlib.suppress(OSError):
            return sum(log.stat().st_size for _, log in self._logs())
        return 0

    def close(self, *, in_use: bool = False) -> None:
        """A process that finds the folder gone dies at its next report, so say if any is left."""
        for pid, log in self._logs() if self.own_log_path else ():
            with contextlib.suppress(OSError):
                if self.own_log_path in ("stderr", "stdout"):
                    sys.stderr.write(log.read_text(errors="replace"))
                else:
                    shutil.copyfile(log, f"{self.own_log_path}.{pid}")
        if not in_use:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _logs(self) -> list[tuple[int, Path]]:
        logs = self.folder.glob("report.*")
        return sorted((int(log.suffix[1:]), log) for log in logs if log.suffix[1:].isdecimal())


def prepare(
    command: Sequence[str], environment: Mapping[str, str], runtime_path: str | None = None
) -> Sanitizer:
    """For one run of the job. Raises `RankleError` if the sanitizer could not work."""
    if (gate := preload_library("sanitizer_gate", Path(__file__).parent)) is None:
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
    others = [each for each in preloaded(environment) if not sanitizers.is_thread_runtime(each)]
    notes = [f"Python runs under ThreadSanitizer, with {runtime.path} ({runtime.reason})"]
    variables = {
        **environment,
        **_options(own_options, folder),
        "LD_PRELOAD": " ".join([*others, str(gate)]),
        "RANKLE_SANITIZER_LIBRARY": runtime.path,
        "RANKLE_SANITIZER_FOLDER": str(folder),
        "RANKLE_SANITIZER_LAUNCHERS": " ".join(sanitizers.PURE_LAUNCHERS),
    }
    always_hangs = sanitizers.locks_across_fork_handlers(runtime.soname)
    if always_hangs or "OPENBLAS_NUM_THREADS" not in environment:
        variables["OPENBLAS_NUM_THREADS"] = "1"
        variables |= {"RANKLE_SANITIZER_ONE_BLAS_THREAD": "1"} if always_hangs else {}
        notes.append(
            "OPENBLAS_NUM_THREADS=1 is set, since a fork can hang in OpenBLAS's fork handler "
            "under ThreadSanitizer"
        )
    own_paths = ["".join(spellings) for spellings in _OWN_LOG_PATH.findall(own_options)]
    sanitizer = Sanitizer(variables, tuple(notes), folder, own_paths[-1] if own_paths else None)
    if problem := _trial(sanitizer, runtime):
        shutil.rmtree(folder, ignore_errors=True)
        raise RankleError(problem)
    return sanitizer


def _options(own: str, folder: Path) -> dict[str, str]:
    """Of two values the later counts, so the user's go between ours."""
    ending = () if _OWN_ENDING.search(own) else sanitizers.KEEP_EXIT_STATUS
    defaults = " ".join([*sanitizers.DEFAULT_OPTIONS, *ending])
    required = " ".join([*sanitizers.READABLE_REPORTS, f'log_path="{folder}/report"'])
    return {
        "TSAN_OPTIONS": " ".join(filter(None, [defaults, own, required])),
        "RANKLE_SANITIZER_DEFAULTS": defaults,
        "RANKLE_SANITIZER_REQUIRED": required,
    }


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
    if sanitizers.ADDRESSES_CLASH.search("\n".join(lines)):
        return f"{problem}; allow the `personality` system call, or set vm.mmap_rnd_bits=28"
    return problem


def _with_source(event: Event) -> Event:
    fields = dict(event.fields)
    for side in SIDES:
        file, line = fields.get(f"{side}_file"), fields.get(f"{side}_line", "")
        if file and line.isdecimal() and (source := source_of(os.getpid(), file)):
            fields[f"{side}_source"] = source.annotate(Frame("", file, int(line))).source or ""
    return replace(event, fields=fields)
