"""What a backend did with a valid program of `fuzz`: a wrong result, or an exception."""

from rankle.analysis.findings.fault import Judged, Reading, Standing
from rankle.analysis.job.index import Job
from rankle.knowledge import catalog
from rankle.model.events import Event
from rankle.model.report import Certainty, Finding, Place, Verdict

WRONG_RESULT_EVENT, BACKEND_ERROR_EVENT = "fuzz.wrong-result", "fuzz.backend-error"
"""Their text is what the rank got, or what was raised. Their one field is `call`."""
_CODES = {WRONG_RESULT_EVENT: "wrong-result", BACKEND_ERROR_EVENT: "backend-error"}
_ADVICE = "the program is valid, so send the reproducer to the backend's maintainers"


def read_results(job: Job) -> Reading:
    findings = (_finding(job, event) for event in job.snapshot.events if event.kind in _CODES)
    return Reading([Judged(Verdict.FAILURE, finding, Standing.CAUSE) for finding in findings])


def _finding(job: Job, event: Event) -> Finding:
    if event.kind == BACKEND_ERROR_EVENT:
        phrase, fact = f"raised {event.text}", f"it was raised on rank {event.rank}"
    else:
        phrase, fact = "gave a wrong result", f"rank {event.rank} got {event.text}"
    code, headline = _CODES[event.kind], f"`{event.fields.get('call')}` {phrase}"
    return Finding(code, headline, Certainty.PROVEN, (), (), _places(job), (fact,), _ADVICE)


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
    ranks = tuple(rank for _, rank, frame in raised if frame == first)
    return (Place(ranks[0], first.file, first.line, first.function, None, first.source, ranks),)
