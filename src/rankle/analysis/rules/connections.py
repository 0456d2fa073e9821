"""A connection that a log shows could not be made."""

from collections.abc import Sequence

from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.job.links import is_loopback
from rankle.analysis.rules.messages import Log, quote, ranks_behind
from rankle.model.events import Event
from rankle.model.report import Blame, Certainty, Verdict

WRONG_INTERFACE = Code(
    "wrong-interface",
    Section.SETUP,
    "A connection could not be made.",
    "Set `NCCL_SOCKET_IFNAME` and `GLOO_SOCKET_IFNAME`; check the address and the port.",
    "A peer that has exited gives the same errors.",
)
PEER_UNREACHABLE = WRONG_INTERFACE.also("peer-unreachable")

SET_INTERFACE = (
    "set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to an interface that the other hosts can reach "
    "(`ip -br addr`), and check what `getent hosts $(hostname)` gives"
)


def unreachable(
    log: Log,
    events: Sequence[Event],
    what: str,
    advice: str,
    fact: str = "",
    *,
    is_a_peer: bool = False,
) -> None:
    """A peer, unlike a server whose address the user gave, chose that address itself."""
    if not events or log.is_explained:
        return
    address = events[0].fields.get("peer") or events[0].fields.get("host") or ""
    is_local = is_loopback(address)
    log.find(
        Verdict.FAILURE,
        log.standing(events),
        WRONG_INTERFACE if is_local else PEER_UNREACHABLE,
        what + (f" at {address}" if address else "") + (", a loopback address" * is_local),
        certainty=Certainty.LIKELY if is_local and is_a_peer else Certainty.POSSIBLE,
        evidence=[
            quote(events),
            "no other host can be reached there; if the job has one host, the peer was not running"
            if is_local
            else "a wrong address, a firewall and a peer that has exited all look like this",
            fact,
        ],
        help=advice,
        blame=Blame.CONFIGURATION if is_local else None,
        waiting=ranks_behind(events),
    )
