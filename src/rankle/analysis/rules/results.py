"""What a hunt or a fuzz saw of a run: a wrong result, a backend's exception, or no end."""

from collections.abc import Iterator

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Fault, Standing, Words
from rankle.analysis.job.index import Job
from rankle.knowledge import catalog
from rankle.model.events import Event
from rankle.model.report import Certainty, Place, Verdict

WRONG_RESULT = Code(
    "wrong-result",
    Section.RACES,
    "A valid program of `fuzz` got a wrong value, or an exception.",
    "Send the reproducer to the backend's maintainers.",
    "A backend may refuse a combination in words that Rankle does not take for a refusal.",
)
BACKEND_ERROR = WRONG_RESULT.also("backend-error")
NEVER_ENDED = Code(
    "never-ended",
    Section.LATE,
    "A run of a hunt or a fuzz took far longer than the others.",
    "Look for a loop that never ends, or raise `--timeout`.",
    "The host may be overloaded.",
)

WRONG_RESULT_EVENT, BACKEND_ERROR_EVENT = "fuzz.wrong-result", "fuzz.backend-error"
"""Their text is what the rank got, or what was raised. Their one field is `call`."""
OVERDUE_EVENT = "run.overdue"
"""Its text says for how long the run had lasted, and why that is too long."""
_ADVICE = "the program is valid, so send the reproducer to the backend's maintainers"


def results(job: Job) -> Iterator[Fault]:
    for event in job.snapshot.events:
        if event.kind == BACKEND_ERROR_EVENT:
            fact = f"it was raised on rank {event.rank}"
            yield _fault(job, BACKEND_ERROR, event, f"raised {event.text}", fact)
        elif event.kind == WRONG_RESULT_EVENT:
            fact = f"rank {event.rank} got {event.text}"
            yield _fault(job, WRONG_RESULT, event, "gave a wrong result", fact)
        elif event.kind == OVERDUE_EVENT:
            advice = "look for a loop that never ends, or allow more time with --timeout"
            words = Words(f"the job had not ended after {event.text}", advice)
            yield Fault(NEVER_ENDED, Verdict.STALL, words, certainty=Certainty.POSSIBLE)


def _fault(job: Job, code: Code, event: Event, phrase: str, fact: str) -> Fault:
    """Whatever else a reproducer's run shows is only the echo of that result."""
    return Fault(
        code,
        Verdict.FAILURE,
        Words(f"`{event.fields.get('call')}` {phrase}", _ADVICE, [fact]),
        standing=Standing.STATED,
        places=_places(job),
        explains=lambda other: other.code not in (WRONG_RESULT, BACKEND_ERROR),
    )


def _places(job: Job) -> tuple[Place, ...]:
    """If the snapshot is of a reproducer's run, the line at which that first raised."""
    raised = [
        (ending.at or 0, rank, frame)
        for rank, process in sorted(job.ranks.items())
        if (ending := process.ending) and ending.raised
        if (frame := catalog.own_frame(ending.raised.frames))
    ]
    if not raised:
        return ()
    first = min(raised)[2]
    return (phrases.called_at(first, [rank for _, rank, frame in raised if frame == first]),)
