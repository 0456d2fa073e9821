"""What Gloo's messages mean."""

from rankle.analysis.findings.fault import Standing
from rankle.analysis.rules.connections import SET_INTERFACE, WRONG_INTERFACE, unreachable
from rankle.analysis.rules.failures import TIMED_OUT
from rankle.analysis.rules.messages import (
    Log,
    Messages,
    Weight,
    number,
    quote,
    ranks_behind,
    writers,
)
from rankle.analysis.rules.mismatches import SIZE_MISMATCH
from rankle.frameworks.torch.rules.timeouts import still_working, timed_out
from rankle.frameworks.torch.rules.waiters import GroupLines
from rankle.model.report import Certainty, Verdict
from rankle.model.snapshot import DEFAULT_GROUP

_ASK_FOR_BOTH_SIDES = "run with TORCH_DISTRIBUTED_DEBUG=DETAIL, which prints each rank's call"


def _sizes(log: Log) -> None:
    if not (events := log["gloo.size"]):
        return
    sent, room = number(events[0], "sent"), number(events[0], "room")
    sizes = f": {events[0].writer} was sent {sent} bytes and expected {room}" if sent else ""
    # A recorder's dump names both sides of the same mismatch.
    has_dumps = sum(bool(process.history) for process in log.job.snapshot.processes) > 1
    log.find(
        Verdict.FAILURE,
        Standing.SYMPTOM if has_dumps else Standing.STATED,
        SIZE_MISMATCH,
        f"ranks passed different sizes to one collective{sizes}",
        evidence=[
            quote(events),
            "the side with the smaller buffer aborts, and nothing says that it is the wrong one",
            "the numbers are those of one chunk, not of the tensors",
        ],
        help=f"pass the same shape and dtype on every rank; to see them, {_ASK_FOR_BOTH_SIDES}",
        waiting=ranks_behind(log["gloo.closed"]),
    )


def _interface(log: Log) -> None:
    if events := log["gloo.interface"]:
        log.find(
            Verdict.FAILURE,
            Standing.STATED,
            WRONG_INTERFACE,
            f"Gloo found no address for `{events[0].fields.get('name')}`",
            evidence=[quote(events)],
            help=SET_INTERFACE,
            culprits=ranks_behind(events),
        )


def _mesh(log: Log) -> None:
    fact = "Gloo could not resolve its host's name, and fell back to loopback"
    what, fact = "Gloo could not connect to a peer", fact * bool(log["gloo.loopback"])
    unreachable(log, log["gloo.mesh"], what, SET_INTERFACE, fact, is_a_peer=True)


def _time_outs(log: Log) -> None:
    """Gloo's lines say nothing of the call, so only a progress bar can add to the traceback."""
    if (events := log["gloo.timeout"]) and not log.is_explained:
        lines = GroupLines(DEFAULT_GROUP, timeouts=events)
        if not still_working(log, lines, [lines]) and not log.job.snapshot.has_endings:
            log.find(
                Verdict.FAILURE,
                Standing.SYMPTOM,
                TIMED_OUT,
                f"{timed_out(lines)}, waiting for another rank",
                certainty=Certainty.POSSIBLE,
                evidence=[quote(events)],
                help="catch the hang with `rankle run` or `rankle attach`",
                waiting=ranks_behind(events),
            )


def _closed(log: Log) -> None:
    if log.is_explained and (closed := log["gloo.closed"]):
        log.note(f"a consequence: {writers(closed)} lost the connection when a peer ended")


MESSAGES = Messages(
    rules=(
        (Weight.DISAGREEMENT, _sizes),
        (Weight.SETUP, _interface),
        (Weight.CONNECTION, _mesh),
        (Weight.TIME_OUT, _time_outs),
        (Weight.VICTIMS, _closed),
    ),
    victims=lambda log: log["gloo.closed"],
    errors="gloo",
)
