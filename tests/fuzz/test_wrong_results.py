"""What the ranks' answers mean, without any rank."""

import pytest
from builders import at, job
from msgspec.structs import replace

import rankle
from rankle.fuzz.adapter import backend_named
from rankle.fuzz.failures import Answer, from_answers
from rankle.fuzz.programs import Operation
from rankle.model.endings import Ending
from rankle.model.snapshot import Process, State
from rankle.model.threads import Raised
from rankle.storage.snapshots import encode_snapshot

WRONG = Answer(1, "2 elements, not 3")


def failure_of(answer, backend="mpi"):
    lines = dict.fromkeys((0, 1), (Operation("Scan"),))
    return from_answers({0: Answer(), 1: answer}, lines, backend_named(backend))


@pytest.mark.parametrize(
    ("answer", "signature", "headline", "fact"),
    [
        (WRONG, "wrong-result Scan", "`Scan` gave a wrong result", "rank 1 got 2 elements, not 3"),
        (
            Answer(1, "slot 12 is taken\nmore", "OSError"),
            "backend-error Scan OSError: slot N is taken",
            "`Scan` raised OSError: slot 12 is taken",
            "it was raised on rank 1",
        ),
    ],
)
def test_saved_snapshot_explains_as_the_search_did(tmp_path, answer, signature, headline, fact):
    failure = failure_of(answer)
    (tmp_path / "saved.rankle").write_bytes(encode_snapshot(failure.diagnosis.snapshot))
    report = rankle.diagnose(rankle.load(tmp_path / "saved.rankle"))
    assert report == failure.diagnosis.report
    [finding] = report.findings
    assert (report.verdict, failure.signature) == ("failure", signature)
    assert finding.code == signature.split()[0]
    assert (finding.headline, finding.evidence) == (headline, (fact,))


def test_reproducers_own_exception_gives_only_the_place():
    ending = Ending(1.0, raised=Raised("AssertionError", "", at(7)))
    ranks = (Process(n + 1, rank=n, state=State.EXITED, ending=ending) for n in range(2))
    snapshot = replace(job(*ranks), events=failure_of(WRONG).diagnosis.snapshot.events)
    [finding] = rankle.diagnose(snapshot).findings
    assert finding.code == "wrong-result"
    assert [(place.line, place.ranks) for place in finding.places] == [(7, (0, 1))]


@pytest.mark.parametrize(
    ("backend", "text", "is_refusal"),
    [
        ("mpi", "this is not yet supported", True),
        ("gloo", "Invalid scalar type", True),
        ("gloo", "Cannot use ReduceOp.AVG with Gloo", True),
        ("gloo", "the pair is closed", False),
    ],
)
def test_refusal_is_told_from_a_fault(backend, text, is_refusal):
    failure = failure_of(Answer(1, text, "RuntimeError"), backend)
    assert (failure.error, failure.is_refusal) == (f"RuntimeError: {text}", is_refusal)
