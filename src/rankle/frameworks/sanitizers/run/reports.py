"""The folder in which ThreadSanitizer and the gate leave word of one run."""

import contextlib
import functools
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rankle.collect.process.source import source_of
from rankle.frameworks.sanitizers.readers import SIDES, events_in
from rankle.frameworks.sanitizers.run.runtime import is_instrumented
from rankle.knowledge import secrets
from rankle.model.events import Event
from rankle.model.snapshot import Gap
from rankle.model.threads import Frame
from rankle.watch.sanitize.launch import Reports

_LONGEST_LOG = 16 << 20
_GIVES_UP = re.compile(
    r"(FATAL|ERROR): ThreadSanitizer.*"
    r"|ThreadSanitizer:? (CHECK failed|starting new threads|dup thread).*"
)


@dataclass
class ThreadSanitizer:
    environment: Mapping[str, str]
    notes: Sequence[str]
    folder: Path
    own_log_path: str | None
    """Where the user's TSAN_OPTIONS asked for the reports."""

    def collect(self, ranks: Mapping[int, int]) -> Reports:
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
                if fatal := _GIVES_UP.search(text):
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
        with contextlib.suppress(OSError):
            return sum(log.stat().st_size for _, log in self._logs())
        return 0

    def close(self, *, in_use: bool = False) -> None:
        """A process that finds the folder gone dies at its next report."""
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


def _with_source(event: Event) -> Event:
    fields = dict(event.fields)
    for side in SIDES:
        file, line = fields.get(f"{side}_file"), fields.get(f"{side}_line", "")
        if file and line.isdecimal() and (source := source_of(os.getpid(), file)):
            fields[f"{side}_source"] = source.annotate(Frame("", file, int(line))).source or ""
    return replace(event, fields=fields)
