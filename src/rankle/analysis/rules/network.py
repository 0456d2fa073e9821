"""Tells a network that has lost data from a peer that has sent none.

A peer's kernel acknowledges what it gets even if the process is hung or stopped. So data that is
sent again and again without an answer is the fault of the network, or of the peer's whole host.
"""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from rankle.analysis.findings import phrases
from rankle.analysis.findings.fault import Judged
from rankle.analysis.graph.nodes import Actor
from rankle.analysis.job.index import Job
from rankle.analysis.job.links import address_of
from rankle.model.report import Certainty, Finding, Verdict
from rankle.model.snapshot import Link, Process
from rankle.model.wording import listed, name_ranks

LOST = 3
"""So many tries in a row take at least 1.4 s, which no passing loss does."""
_MOST_FACTS = 4
_NEVER_SENT = ("rank-asleep", "rank-busy", "rank-stopped", "gil-deadlock", "send-receive-cycle")


@dataclass(frozen=True)
class _Loss:
    sender: Process
    link: Link
    receiver: Process | None
    host: str | None
    """The receiver's."""


def with_network(job: Job, judged: list[Judged]) -> list[Judged]:
    """Adds a network fault where it belongs, or says that there is none."""
    if not (losses := _losses(job)):
        return [_cleared(job, each) for each in judged[:1]] + judged[1:]
    fault = Judged(Verdict.STALL, _finding(job, losses))
    # Calls that cannot match, and a deadlock within one rank, would hang on any network.
    own = [each for each in judged if each.is_stuck and _stands_alone(each.finding)]
    if not any(loss.host for loss in losses):
        own = [each for each in judged if each in own or _is_held_elsewhere(each, losses)]
    return [*own, fault]


def _stands_alone(finding: Finding) -> bool:
    is_local = len(finding.culprit_ranks) == 1 and not finding.code.endswith("send-receive")
    return is_local or finding.code.endswith("-mismatch")


def _is_held_elsewhere(judged: Judged, losses: list[_Loss]) -> bool:
    """A connection to a stranger, such as a metrics server, may be lost beside the real fault."""
    senders = {loss.sender.rank for loss in losses}
    finding = judged.finding
    on_socket = finding.code == "blocked-on-socket" and not senders.isdisjoint(
        finding.culprit_ranks
    )
    return bool(finding.culprit_ranks) and finding.code != "node-silent" and not on_socket


def _losses(job: Job) -> list[_Loss]:
    losses = []
    for process in job.snapshot.processes:
        for link in process.links:
            if link.unanswered < LOST or (process.history and process.history.advanced):
                continue
            receiver, _ = job.links.other_end(process, link) or (None, None)
            host = receiver.host if receiver else job.links.host_at(link.remote)
            # With every rank in sight, a stranger's address matters only to one who waits on it.
            may_be_a_rank = host is not None or (
                len(job.ranks) < len(job.world) and not _is_service(link)
            )
            if _waiters(job, process, link, in_any_call=may_be_a_rank):
                losses.append(_Loss(process, link, receiver, host))
    return sorted(losses, key=lambda loss: (loss.host is None, loss.sender.rank is None))


def _is_service(link: Link) -> bool:
    """Such as HTTPS. No rank listens on a privileged port."""
    port = link.remote.rpartition(":")[2]
    return port.isdecimal() and len(port) < 6 and int(port) < 1024


def _waiters(job: Job, process: Process, link: Link, *, in_any_call: bool) -> list[Actor]:
    return [
        actor
        for actor in job.actors_of(process)
        if (in_any_call and actor.blocked_call)
        or (actor.is_main and actor.thread.wait and actor.thread.wait.socket == link.remote)
    ]


def _end(host: str | None, end: str) -> str:
    address = address_of(end)
    return address if not host else host if host.endswith(address) else f"{host} ({address})"


def _finding(job: Job, losses: list[_Loss]) -> Finding:
    losses = [loss for loss in losses if loss.host] or losses
    cut_off: dict[str, set[str]] = defaultdict(set)
    for loss in losses:
        ends = _end(loss.sender.host, loss.link.local), _end(loss.host, loss.link.remote)
        cut_off[ends[0]].add(ends[1])
        cut_off[ends[1]].add(ends[0])
    hub = max(cut_off, key=lambda end: len(cut_off[end]))
    headline = f"the network loses data between {hub} and {listed(sorted(cut_off[hub]), 3)}"
    facts = [_fact(loss) for loss in losses[:_MOST_FACTS]]
    if len(losses) > _MOST_FACTS:
        facts.append(f"and {len(losses) - _MOST_FACTS} more connections")
    is_seen = losses[0].host is not None
    if is_seen:
        facts.append("both hosts are up, and a hung process would still acknowledge its data")
    else:
        facts.append("the other end was not seen: it may be cut off, or its host may be down")
    waiting = [actor for actor in job.leads if actor.rank is not None and actor.blocked_call]
    first = _waiters(job, losses[0].sender, losses[0].link, in_any_call=True)
    return Finding(
        code="network-fault",
        headline=headline,
        certainty=Certainty.PROVEN if is_seen else Certainty.LIKELY,
        culprit_ranks=(),
        waiting_ranks=tuple(sorted({a.rank for a in (*waiting, *first) if a.rank is not None})),
        places=tuple(
            replace(
                phrases.place(actor, actor.frame),
                ranks=(actor.rank,) if actor.rank is not None else (),
            )
            for actor in first[:1]
            if actor.frame
        ),
        evidence=tuple(facts),
        help="check links, routes, firewalls and MTUs between these addresses; TCP keeps trying "
        "for about 15 min, so the job may go on once that is mended",
        culprit_hosts=tuple(sorted({h for x in losses for h in (x.sender.host, x.host) if h})),
    )


def _fact(loss: _Loss) -> str:
    link = loss.link
    receiver = f"{phrases.process_name(loss.receiver)} at " if loss.receiver else ""
    what = "to connect" if link.connecting else f"to send {link.unsent:,} bytes"
    return (
        f"{phrases.process_name(loss.sender)} at {link.local} has tried {link.unanswered} times "
        f"{what} to {receiver}{link.remote}, with no answer"
    )


def _cleared(job: Job, judged: Judged) -> Judged:
    """Over RDMA, and so with NCCL, idle TCP connections prove nothing."""
    finding = judged.finding
    culprits = [job.ranks[rank] for rank in finding.culprit_ranks if rank in job.ranks]
    if finding.code not in _NEVER_SENT or not culprits or len(job.hosts) < 2:
        return judged
    on_tcp = all(
        each.links and each.history and {call.backend for call in each.history.calls} == {"gloo"}
        for each in culprits
    )
    if not on_tcp or any(link.unsent for each in job.ranks.values() for link in each.links):
        return judged
    who = name_ranks(finding.culprit_ranks)
    fact = f"the network has lost nothing: no rank has data queued, so {who} never sent"
    return dataclasses.replace(judged, finding=replace(finding, evidence=(*finding.evidence, fact)))
