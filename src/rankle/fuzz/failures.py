"""How a program went wrong."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from rankle.fuzz.programs import Operation
from rankle.fuzz.worker import PROGRAM
from rankle.knowledge import catalog, secrets
from rankle.model.report import SCHEMA_VERSION, Certainty, Finding, Report, Verdict
from rankle.model.snapshot import FORMAT_VERSION, Role, Snapshot
from rankle.reruns.signatures import signature
from rankle.watch.detect.hangs import Sighting

WRONG_RESULT, BACKEND_ERROR = "wrong-result", "backend-error"
_ADVICE = "the program is valid, so send the reproducer to the backend's maintainers"
_REFUSAL = re.compile(
    r"^(AttributeError|NotImplementedError)|(not|n't) (yet |currently )?(be )?(support|implement)"
    r"|unsupported|cannot use|invalid scalar type",
    re.IGNORECASE,
)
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
    sighting: Sighting
    operation: Operation | None = None
    """The one at which it showed, if that is known."""
    refusal: str | None = None
    """The backend's words, if it only said that it cannot do this."""

    @property
    def code(self) -> str:
        return self.sighting.report.findings[0].code


def from_answers(answers: Mapping[int, Answer], lines: Lines) -> Failure | None:
    """`answers` are in the order in which they came."""
    bad = [(rank, answer) for rank, answer in answers.items() if answer.line]
    if not bad:
        return None
    rank, answer = min(bad, key=lambda each: catalog.symptom_in(each[1].text) is not None)
    operation = lines[rank][(answer.line or 1) - 1]
    if answer.error:
        code, headline = BACKEND_ERROR, f"`{operation.call}` raised {answer.message}"
        gist, fact = _NUMBERS.sub("N", answer.message)[:80], f"it was raised on rank {rank}"
    else:
        code, headline = WRONG_RESULT, f"`{operation.call}` gave a wrong result"
        gist, fact = "", f"rank {rank} got {secrets.mask(answer.text)}"
    finding = Finding(code, headline, Certainty.PROVEN, (), (), (), (fact,), _ADVICE)
    report = Report(SCHEMA_VERSION, Verdict.FAILURE, headline, (finding,))
    return Failure(
        f"{code} {operation.call} {gist}".strip(),
        Sighting(Snapshot(FORMAT_VERSION), report),
        operation,
        answer.message if answer.error and _REFUSAL.search(answer.message) else None,
    )


def from_sighting(sighting: Sighting, lines: Lines) -> Failure:
    first = sighting.report.findings[0]
    if sighting.report.verdict is Verdict.FAILURE:
        return Failure(signature(sighting.snapshot, first), sighting)
    if first.code == "gil-deadlock":
        # It is within one rank, and strikes whichever call is being waited for.
        return Failure(first.code, sighting)
    stuck = [
        (frame.line, process.rank)
        for process in sighting.snapshot.processes
        if process.role is Role.RANK and process.rank is not None
        for thread in process.threads[:1]
        for frame in thread.python
        if frame.file == PROGRAM and frame.line and frame.line <= len(lines.get(process.rank, ()))
    ]
    operation = lines[min(stuck)[1]][min(stuck)[0] - 1] if stuck else None
    return Failure(f"hang {operation.call if operation else ''}".strip(), sighting, operation)
