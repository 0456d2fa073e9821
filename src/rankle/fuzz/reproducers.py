"""Writes a failing program as a script, and measures how often that script fails."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rankle.fuzz import source
from rankle.fuzz.adapter import Backend
from rankle.fuzz.failures import Failure, from_diagnosis
from rankle.fuzz.programs import Program, in_turn
from rankle.fuzz.ranks import HANG_SECONDS, supervise
from rankle.model.report import Verdict
from rankle.reruns.rates import Tally
from rankle.storage.files import WriteError, write_file
from rankle.watch.detect.hangs import Diagnosis, Patience
from rankle.watch.process.guard import Stop

_RUNS = 5
_FEW_REPEATS, _MORE_REPEATS = 20, 200


@dataclass
class Found:
    """One distinct failure. It is whole at every moment, since time may run out at any."""

    failure: Failure
    program: Program
    folder: Path
    output: bytes
    earlier: Sequence[Program] = ()
    """What had run on the same ranks before it."""
    count: int = 1
    is_reduced: bool = False
    tally: Tally = field(default_factory=Tally)
    """Of the script's runs."""
    diagnosis: Diagnosis | None = None
    """Of the script's first failure, which points at the script's own lines."""

    @property
    def is_elusive(self) -> bool:
        return self.program.repeats > _FEW_REPEATS

    @property
    def script(self) -> Path:
        return self.folder / "reproducer.py"


def launch_command(backend: Backend, script: Path) -> str:
    launch = backend.launch(str(script))
    variables = [f"{name}={os.environ.get(name, own)}" for name, own in launch.variables.items()]
    return shlex.join(["env", *variables, *launch.command] if variables else launch.command)


def write_script(found: Found, backend: Backend) -> None:
    """Raises `RankleError`."""
    tally, release = found.tally, f"{backend.module} {backend.facts['version']}"
    title = f"{release}, {backend.ranks} ranks: {found.failure.signature}"
    odds = f"This script failed in {tally.failures} of {tally.runs} runs. " * bool(tally.runs)
    launch = launch_command(backend, Path(found.script.name))
    text = source.script(found.program, backend, f"{title}\n{odds}Run it with:\n\n    {launch}")
    try:
        found.folder.mkdir(exist_ok=True)
        write_file(found.script, text.encode())
    except OSError as error:
        raise WriteError(found.script, error.strerror) from None


def measure(found: Found, backend: Backend, start_seconds: float, stop: Stop) -> None:
    """Raises `OutOfTime`. A script that passes once is made to loop for longer."""
    operations = in_turn([found.program]).operations
    # Whether two calls overlap is a matter of timing, which differs on a reader's machine.
    overlaps = any(operation.wait_after for operation in operations)
    repeats = _MORE_REPEATS if found.program.repeats > 1 else _FEW_REPEATS if overlaps else 1
    found.program = Program(operations, repeats)
    while found.tally.runs < _RUNS:
        write_script(found, backend)
        outcome = _run(found, backend, start_seconds, stop)
        if outcome is None and not found.is_elusive:
            found.program, found.tally = Program(operations, _MORE_REPEATS), Tally()
            continue
        found.tally.add(failed=outcome is not None)
        found.diagnosis = found.diagnosis or outcome


def _run(found: Found, backend: Backend, start_seconds: float, stop: Stop) -> Diagnosis | None:
    """The diagnosis, if the script failed in the same way."""
    limit = 3 * (start_seconds + HANG_SECONDS)
    with supervise(backend, found.script, Patience(HANG_SECONDS / 2)) as job:
        outcome = job.finish(stop, limit, "its operations take milliseconds")
        output = job.tail()
    found.script.with_suffix(".log").unlink(missing_ok=True)
    verdict, first = outcome.report.verdict, found.failure
    if verdict is Verdict.HEALTHY:
        return None
    if first.is_wrong_result:
        # The ranks' tracebacks may be interleaved, and a launcher may end them unannounced.
        is_same = b", in check" in output and b"AssertionError" in output
    elif first.error:
        is_same = verdict is Verdict.FAILURE
    elif first.diagnosis.report.verdict is Verdict.FAILURE:
        is_same = from_diagnosis(outcome, {}).signature == first.signature
    else:
        is_same = verdict is not Verdict.FAILURE
    found.output = output if is_same and not found.diagnosis else found.output
    return outcome if is_same else None
