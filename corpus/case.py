"""A case of the corpus: a job, its right diagnosis, and how it is tried."""

import contextlib
import functools
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jobs
import msgspec
from faults import text_of

from rankle.model.report import Report

CORPUS = Path(__file__).parent
_ATTACH_SECONDS = 45
_HEALTHY_STEPS = "20"
_MOST_LOOKS, _BETWEEN_LOOKS = 2, 4


@dataclass(frozen=True)
class Case:
    name: str
    command: Sequence[str]
    """In it and in `variables`, {prefix} is the environment, and {programs} and {scenarios} are
    the folders of programs."""
    verdict: str
    code: str | None = None
    """None for a job that must have no finding."""
    culprits: tuple[int, ...] = ()
    mentions: tuple[str, ...] = ()
    environment: str | None = None
    """A recipe in environments/, or None for the one that Rankle runs in."""
    variables: Mapping[str, str] = field(default_factory=dict)
    attach_when_ready: int = 0
    """Uses `attach` once this many processes have called `stage.ready`. With 0, uses `run`."""
    run_options: tuple[str, ...] = ()
    has_twin: bool = True
    """Whether the command is healthy with `healthy` as one more argument."""
    marks_line: bool = True
    """Whether the first place must be a line that ends in `# here`."""
    looks_stuck: bool = False
    """It may be reported. But it must finish under `run`, and nothing may be called permanent."""
    beside: Sequence[str] = ()
    """A command that is started outside the job."""
    in_ci: bool = False

    def is_false_alarm(self, report, folder):
        """For a job that has no fault."""
        if not self.looks_stuck:
            return report.verdict != "healthy" or any(folder.glob("rankle-incidents/*"))
        looks = [*folder.glob("attach-*.json"), *folder.glob("rankle-incidents/*/report.json")]
        findings = (finding for look in looks for finding in _read(look).findings)
        return report.verdict != "healthy" or any(finding.permanent for finding in findings)

    def has_culprits(self, report):
        return bool(report.findings) and report.findings[0].culprit_ranks == self.culprits

    def has_cause(self, report):
        if not report.findings:
            return False
        first = report.findings[0]
        source = first.places[0].source if first.places else None
        return (
            (report.verdict, first.code) == (self.verdict, self.code)
            and all(phrase in text_of(first) for phrase in self.mentions)
            and (not self.marks_line or (source or "").endswith("# here"))
        )

    def diagnose(self, folder, *, healthy=False):
        """Runs the job in `folder`, and returns what the `rankle` command said of it."""
        prefix = built(self.environment) if self.environment else sys.prefix
        places = {"prefix": prefix, "programs": CORPUS / "programs", "scenarios": jobs.SCENARIOS}
        command = [word.format(**places) for word in self.command] + ["healthy"] * healthy
        variables = {
            "PYTHONPATH": str(jobs.SCENARIOS),
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        }
        variables |= {name: value.format(**places) for name, value in self.variables.items()}
        is_sound = healthy or self.code is None
        if self.attach_when_ready:
            with jobs.Job(command, folder, variables) as job:
                job.wait_ready(self.attach_when_ready)
                return _attach(job, 0 if is_sound else _ATTACH_SECONDS)
        if is_sound:
            variables.setdefault("SCENARIO_STEPS", _HEALTHY_STEPS)
        with jobs.Job(jobs.watched(command, *self.run_options), folder, variables) as job:
            if self.looks_stuck:
                return self._sit_out(job, variables)
            return job.finish()[1]

    def _sit_out(self, job, variables):
        """Attaches now and then, for as long as the job runs."""
        with jobs.Job(self.beside or ["true"], job.folder, variables):
            [pid, *_] = job.wait_ready()
            for look in range(_MOST_LOOKS):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.process.wait(_BETWEEN_LOOKS)
                    break
                jobs.run_rankle("attach", pid, "--json", job.folder / f"attach-{look}.json")
            return job.finish()[1]


def _read(file):
    return msgspec.json.decode(file.read_bytes(), type=Report)


def _attach(job, patience):
    """The first report that the next one confirms. The expected answer has no say in that."""
    deadline, previous = time.monotonic() + patience, None
    while True:
        result = jobs.run_rankle("attach", job.pid, "--json", job.folder / "report.json")
        assert result.returncode != 2, result.stderr
        report = _read(job.folder / "report.json")
        said = [(f.code, f.culprit_ranks, f.waiting_ranks) for f in report.findings[:1]]
        if (said and said == previous) or time.monotonic() > deadline:
            return report
        previous = said


@functools.cache
def built(environment):
    command = [CORPUS / "build", environment]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
