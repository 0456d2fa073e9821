"""Whom the victims point at, when the first failure itself is not in what was given."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from rankle.analysis.findings.fault import Fault
from rankle.analysis.job.index import Job
from rankle.analysis.job.links import is_loopback
from rankle.knowledge import catalog
from rankle.knowledge.framework import Symptom
from rankle.model.events import Event
from rankle.model.wording import name_ranks


def common_peer(job: Job, complaints: Sequence[Event]) -> str | None:
    """The one host that is complained of. That victims then lose each other does not count."""
    places = job.places
    addresses = (each.fields.get("peer", "") for each in complaints)
    peers = {places.host_at(each) for each in addresses if each and not is_loopback(each)}
    peers = peers - set(map(places.writer_of, complaints)) if len(peers) > 1 else peers
    return peers.pop() if len(peers) == 1 else None


def with_missing_logs(job: Job, fault: Fault, victims: Collection[int]) -> Fault:
    """`victims` are the ranks whose own words say that the fault is another's."""
    events = [
        each for each in job.snapshot.events if each.rank is not None or "peer" in each.fields
    ]
    lost = [each for each in events if catalog.symptom_in(each.text) is Symptom.PEER_LOST]
    heard = {*victims, *(each.rank for each in events if catalog.symptom_in(each.text))}
    known = [*job.world, *(each.rank for each in events if each.rank is not None)]
    silent = set(range(min(max(known, default=-1) + 1, 1 << 17))) - heard
    peer = common_peer(job, lost)
    if peer and peer not in set(map(job.places.writer_of, lost)):
        silent = (job.places.ranks_on(peer) - heard) or silent
        fault = replace(fault, hosts=[peer] * (len({each.writer for each in lost}) > 1))
    whose = name_ranks(silent) if silent else "any rank that is not named here"
    where = f"; the peer that was lost is on {peer}" if peer else ""
    return fault.worded(before=[f"the log of {whose} is missing, or shows no error{where}"])
