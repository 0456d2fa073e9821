"""Failed transfers, joined across ranks: whose link, whose process, or the set-up of them all."""

from collections.abc import Sequence
from dataclasses import replace

from rankle.analysis.findings.fault import Fault, Words
from rankle.analysis.rules.endings import ending_of
from rankle.analysis.rules.messages import Log, quote, ranks_behind
from rankle.analysis.rules.outside import from_outside, is_of_that_time, precedes, process_lost
from rankle.frameworks.nccl.rules.warnings import NETWORK_ERROR
from rankle.frameworks.nccl.warnings import BY_NAME
from rankle.model.events import Event
from rankle.model.report import Blame, Certainty, Verdict
from rankle.model.snapshot import Process
from rankle.model.wording import listed, name_ranks

_FAILED = ("ib-retries", "ib-completion", "efa-unresponsive", "efa-unreachable")
_LINK = "keep off that host, and have its cable, its port and their counters checked (`ibstat`)"


def _named(log: Log, *names: str) -> list[Event]:
    return [each for each in log["nccl.warning"] if each.fields.get("name") in names]


def _is_about_a_transfer(process: Process) -> bool:
    return "nccl" in ending_of(process).last_words.lower()


def failed_transfers(log: Log) -> None:
    failed = _named(log, *_FAILED)
    has_failed = log["torch.timeout"] or log["unread"] or log.job.snapshot.has_endings
    if log.is_explained or any(
        precedes(e.source, e, f) for e in log["torch.timeout"] for f in failed[:1]
    ):
        return
    fault = _port_down(log, failed) if failed or has_failed or _named(log, "ib-fatal") else None
    if fault := fault or _never_connected(log, failed) or _common_host(log, failed):
        from_outside(log, fault, _is_about_a_transfer if failed else lambda _: False)


def _blaming(log: Log, host: str, headline: str, events: Sequence[Event], *facts: str) -> Fault:
    places = log.job.places
    nodes, ranks = places.nodes_of([host]), places.ranks_on(host) if host else set()
    own = ranks_behind(each for each in events[:1] if places.writer_of(each) == host)
    words = Words(headline, _LINK, [quote(events[:1]), *facts])
    fault = Fault(NETWORK_ERROR, Verdict.FAILURE, words, own or ranks, certainty=Certainty.LIKELY)
    return replace(fault, hosts=nodes, excludes=nodes, events=events)


def _port_down(log: Log, failed: list[Event]) -> Fault | None:
    """Only the host whose link dropped prints this."""
    places = log.job.places
    kernels = [each for each in log["linux.link-down"] if is_of_that_time(log, each) is not False]
    down = [*_named(log, "ib-port-down", "ib-fatal"), *(kernels if failed else ())]
    involved = {host for each in failed for host in _ends(log, each)}
    down = [each for each in down if not failed or places.writer_of(each) in involved] or (
        down if not involved & places.hosts - set(map(places.writer_of, failed)) else []
    )
    if len(hosts := set(map(places.writer_of, down)) - {""}) != 1:
        return None
    host, first = hosts.pop(), down[0]
    headline = (
        f"the InfiniBand port {first.fields.get('port', '')}".strip() + f" of {host} went down"
    )
    fault = _blaming(log, host, headline, down, *(quote(failed) for _ in failed[:1]))
    return fault if failed else replace(fault, certainty=Certainty.POSSIBLE, excludes=())


def _ends(log: Log, event: Event) -> set[str]:
    places = log.job.places
    return {places.writer_of(event), places.host_at(event.fields.get("peer", ""))} - {""}


def _never_connected(log: Log, failed: list[Event]) -> Fault | None:
    events, warning = _named(log, "efa-unreachable"), BY_NAME["efa-unreachable"]
    if not events or _suspect(log, failed):
        return None
    hosts = sorted(set(map(log.job.places.writer_of, events)) - {""})
    fact = f"it failed from {listed(hosts)} alike, so no node is singled out" * (len(hosts) > 1)
    headline = f"{warning.meaning}, most likely for lack of a rule in the security group"
    words = Words(headline, warning.help, [quote(events), fact])
    fault = Fault(NETWORK_ERROR, Verdict.FAILURE, words, certainty=Certainty.LIKELY, events=events)
    return replace(fault, blame=Blame.CONFIGURATION)


def _suspect(log: Log, failed: list[Event]) -> str | None:
    """The host that every failed pair has in common. One pair has two."""
    pairs = {frozenset(ends) for each in failed if len(ends := _ends(log, each)) == 2}
    common = frozenset.intersection(*pairs) if len(pairs) > 1 else frozenset()
    return next(iter(common), None)


def _common_host(log: Log, failed: list[Event]) -> Fault | None:
    if not (host := _suspect(log, failed)):
        return None
    places, first = log.job.places, failed[0]
    own = (each for each in log.job.snapshot.events if each.text and places.writer_of(each) == host)
    later = (each for each in own if each.kind.startswith(("nccl.warning", "torch.")))
    alive = next(
        (each for each in later if each in failed or precedes(first.source, first, each)), None
    )
    fact = f"{host} is in every pair of hosts between which a transfer failed"
    if alive:
        sign = f"its process was still alive: {quote([alive])}"
        return _blaming(log, host, f"the network link of {host} has failed", failed, fact, sign)
    ranks = places.ranks_on(host)
    who = f"{name_ranks(ranks)} on {host}" if ranks else host
    doubt = "nothing shows that its process was still alive, so its link need not be at fault"
    advice = f"read the job's log and `dmesg` on {host}; if its process was alive, check its link"
    process_lost(log, failed, Words(f"{who} stopped answering", advice, [fact, doubt]), ranks, host)
    return None
