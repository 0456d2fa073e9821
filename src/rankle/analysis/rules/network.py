"""Tells a network that has lost data from a peer that has sent none.

A peer's kernel acknowledges what it gets even if the process is hung or stopped. So data that is
sent again and again without an answer is the fault of the network, or of the peer's whole host.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section, Trait
from rankle.analysis.findings.fault import Basis, Fault, Words
from rankle.analysis.graph.roots import ranks_of
from rankle.analysis.job.actors import Actor
from rankle.analysis.job.index import Job
from rankle.analysis.job.links import address_of
from rankle.analysis.rules.absences import NODE_SILENT
from rankle.analysis.rules.sinks import BLOCKED_ON_SOCKET
from rankle.knowledge import catalog
from rankle.model.report import Blame, Certainty, Verdict
from rankle.model.snapshot import Link, Process
from rankle.model.wording import listed, name_ranks

NETWORK_FAULT = Code(
    "network-fault",
    Section.SETUP,
    "TCP data between two addresses is sent again and again, with no answer.",
    "Check links, routes, firewalls and MTUs between them.",
    "If the other end was not seen, its host may be down, or may be no part of the job.",
    traits=Trait.BLAMES_NETWORK,
    blame=Blame.INFRASTRUCTURE,
)

LOST = 3
"""So many tries in a row take at least 1.4 s, which no passing loss does."""
_MOST_FACTS = 4


@dataclass(frozen=True)
class _Loss:
    sender: Process
    link: Link
    receiver: Process | None
    host: str | None
    """The receiver's."""


def lost_data(job: Job) -> Iterator[Fault]:
    if losses := _losses(job):
        yield replace(_fault(job, losses), explains=partial(_follows_from, losses))


def _follows_from(losses: list[_Loss], fault: Fault) -> bool:
    """Calls that cannot match, and a deadlock within one rank, would hang on any network."""
    is_local = len(fault.culprits) == 1 and not fault.code.has(Trait.AWAITS_DATA)
    stands_alone = fault.is_stuck and (is_local or fault.code.has(Trait.DISAGREEMENT))
    if stands_alone or fault.basis is not Basis.WAITS:
        return False
    if any(loss.host for loss in losses) or not fault.culprits or fault.code is NODE_SILENT:
        return True
    # A connection to a stranger, such as a metrics server, may be lost beside the real fault.
    return fault.code is BLOCKED_ON_SOCKET and any(x.sender.rank in fault.culprits for x in losses)


def _losses(job: Job) -> list[_Loss]:
    losses = []
    for process in job.snapshot.processes:
        for link in process.links:
            if link.unanswered < LOST or (process.history and process.history.advanced):
                continue
            receiver, _ = job.links.other_end(process, link) or (None, None)
            host = receiver.host if receiver else job.links.host_at(link.remote)
            # With every rank in sight, a stranger's address matters only to one who waits on it.
            may_be_unseen = len(job.ranks) < len(job.world) and not _is_service(link)
            if _waiters(job, process, link, in_any_call=host is not None or may_be_unseen):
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


def _fault(job: Job, losses: list[_Loss]) -> Fault:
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
    both_up = "both hosts are up, and a hung process would still acknowledge its data"
    unseen = "the other end was not seen: it may be cut off, or its host may be down"
    facts.append(both_up if is_seen else unseen)
    waiting = [actor for actor in job.leads if actor.rank is not None and actor.blocked_call]
    first = _waiters(job, losses[0].sender, losses[0].link, in_any_call=True)
    advice = (
        "check links, routes, firewalls and MTUs between these addresses; TCP keeps trying "
        "for about 15 min, so the job may go on once that is mended"
    )
    return Fault(
        NETWORK_FAULT,
        Verdict.STALL,
        Words(headline, advice, facts),
        certainty=Certainty.PROVEN if is_seen else Certainty.LIKELY,
        basis=Basis.LINKS,
        waiting=ranks_of([*waiting, *first]),
        hosts={host for loss in losses for host in (loss.sender.host, loss.host) if host},
        places=[
            structs.replace(phrases.place(actor, actor.frame), ranks=tuple(ranks_of([actor])))
            for actor in first[:1]
            if actor.frame
        ],
    )


def _fact(loss: _Loss) -> str:
    link = loss.link
    receiver = f"{phrases.process_name(loss.receiver)} at " if loss.receiver else ""
    what = "to connect" if link.connecting else f"to send {link.unsent:,} bytes"
    return (
        f"{phrases.process_name(loss.sender)} at {link.local} has tried {link.unanswered} times "
        f"{what} to {receiver}{link.remote}, with no answer"
    )


def with_clean_network(job: Job, fault: Fault) -> Fault:
    """Over RDMA, and so for a device's calls, idle TCP connections prove nothing."""
    culprits = [job.ranks[rank] for rank in fault.culprits if rank in job.ranks]
    if not (fault.code.has(Trait.SENDS_NOTHING) and culprits) or len(job.hosts) < 2:
        return fault
    histories = [each.history.calls if each.history and each.links else () for each in culprits]
    calls = (call for history in histories for call in history)
    on_tcp = all(histories) and all(catalog.backend_named(c.backend).on_host for c in calls)
    if not on_tcp or any(link.unsent for each in job.ranks.values() for link in each.links):
        return fault
    who = name_ranks(fault.culprits)
    fact = f"the network has lost nothing: no rank has data queued, so {who} never sent"
    return fault.worded(after=[fact])
