"""How a program went wrong."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from rankle.analysis.rules.cycles import GIL_DEADLOCK
from rankle.analysis.rules.results import BACKEND_ERROR_EVENT, WRONG_RESULT_EVENT
from rankle.fuzz.adapter import Backend
from rankle.fuzz.programs import Operation
from rankle.fuzz.worker import PROGRAM
from rankle.knowledge import catalog, secrets
from rankle.model.events import Event
from rankle.model.report import Verdict
from rankle.model.snapshot import FORMAT_VERSION, Role, Snapshot
from rankle.reruns.signatures import signature
from rankle.watch.detect.hangs import Diagnosis, diagnosis_of

_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+")
_LONGEST_MESSAGE = 200

Lines = Mapping[int, Sequence[Operation]]
"""For each rank, the operation that each line of its source belongs to."""


class Answer(msgspec.Struct):
    """What a rank says of a program. Without a line, all went well."""

    line: int | None = None
    text: str = ""
    error: str | None = None

    @property
    def message(self) -> str:
        first = self.text.strip().partition("\n")[0]
        return secrets.excerpt(f"{self.error}: {first}", _LONGEST_MESSAGE)


@dataclass(frozen=True)
class Failure:
    signature: str
    diagnosis: Diagnosis
    operation: Operation | None = None
    """The one at which it showed, if that is known."""
    error: str = ""
    """The backend's words, if it raised."""
    is_refusal: bool = False
    """They only say that it cannot do this."""
    is_wrong_result: bool = False


def from_answers(answers: Mapping[int, Answer], lines: Lines, backend: Backend) -> Failure | None:
    """`answers` are in the order in which they came."""
    bad = [(rank, answer) for rank, answer in answers.items() if answer.line]
    if not bad:
        return None
    rank, answer = min(bad, key=lambda each: catalog.symptom_in(each[1].text) is not None)
    operation = lines[rank][(answer.line or 1) - 1]
    error = answer.message if answer.error else ""
    kind = BACKEND_ERROR_EVENT if error else WRONG_RESULT_EVENT
    event = Event(kind, error or answer.text, rank=rank, fields={"call": operation.call})
    diagnosis = diagnosis_of(Snapshot(FORMAT_VERSION, events=(event,)))
    code, gist = diagnosis.report.findings[0].code, _NUMBERS.sub("N", error)[:80]
    return Failure(
        f"{code} {operation.call} {gist}".strip(),
        diagnosis,
        operation,
        error,
        is_refusal=any(re.search(pattern, error, re.IGNORECASE) for pattern in backend.refusals),
        is_wrong_result=not error,
    )


def from_diagnosis(diagnosis: Diagnosis, lines: Lines) -> Failure:
    first = diagnosis.report.findings[0]
    if diagnosis.report.verdict is Verdict.FAILURE:
        return Failure(signature(diagnosis.snapshot, first), diagnosis)
    if first.code == GIL_DEADLOCK.name:
        # It is within one rank, and strikes whichever call is being waited for.
        return Failure(first.code, diagnosis)
    stuck = [
        (frame.line, process.rank)
        for process in diagnosis.snapshot.processes
        if process.role is Role.RANK and process.rank is not None
        for thread in process.threads[:1]
        for frame in thread.python
        if frame.file == PROGRAM and frame.line and frame.line <= len(lines.get(process.rank, ()))
    ]
    operation = lines[min(stuck)[1]][min(stuck)[0] - 1] if stuck else None
    return Failure(f"hang {operation.call if operation else ''}".strip(), diagnosis, operation)
