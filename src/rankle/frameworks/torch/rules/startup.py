"""Jobs that never got going: addresses, the rendezvous, and extensions' build locks."""

from rankle.analysis.findings.fault import Standing
from rankle.analysis.job.links import is_loopback
from rankle.analysis.job.log import LARGEST_WORLD, Log, number, quote, ranks_of
from rankle.model.report import Certainty, Verdict
from rankle.model.wording import name_ranks, ranks_do

_SET_INTERFACE = (
    "set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to an interface that the other hosts can reach "
    "(`ip -br addr`), and check what `getent hosts $(hostname)` gives"
)
_LAUNCH = (
    "start every rank: in Slurm use `srun`, with the node and task counts that the trainer has; "
    "if they were started, the first error is in their logs"
)


def addresses(log: Log) -> None:
    if events := log["gloo.interface"]:
        log.find(
            Verdict.FAILURE,
            Standing.CAUSE,
            "wrong-interface",
            f"Gloo found no address for `{events[0].fields.get('name')}`",
            certainty=Certainty.PROVEN,
            evidence=[quote(events)],
            help=_SET_INTERFACE,
            culprits=ranks_of(events),
        )
    if events := log["torch.port-taken"]:
        log.find(
            Verdict.FAILURE,
            log.standing(events),
            "port-in-use",
            "the rendezvous store could not listen, because its port is in use",
            certainty=Certainty.PROVEN,
            evidence=[quote(events)],
            help="choose another MASTER_PORT, or end the run that holds it (`ss -ltnp`)",
        )
    chosen = log["nccl.interface"]
    hosts = {event.fields.get("host") for event in chosen} - {None, ""}
    local = [event for event in chosen if is_loopback(event.fields.get("address", ""))]
    if local and len(hosts) > 1 and not log["nccl.init-complete"]:
        log.find(
            Verdict.DEADLOCK,
            log.standing(chosen),
            "wrong-interface",
            f"NCCL chose the loopback interface in a job that spans {len(hosts)} hosts",
            certainty=Certainty.LIKELY,
            evidence=[quote(local), "no communicator was completed"],
            help=f"{_SET_INTERFACE}; a list of exclusions such as `^docker0` lets `lo` back in",
            culprits=ranks_of(local),
        )


def connections(log: Log) -> None:
    events = log["gloo.mesh"] or log["torch.store-unreachable"]
    if not events or log.is_explained:
        return
    fields, is_gloo = events[0].fields, bool(log["gloo.mesh"])
    address = fields.get("peer") or fields.get("host") or ""
    what = "Gloo could not connect to a peer" if is_gloo else "the rendezvous store was not reached"
    advice = "check MASTER_ADDR and MASTER_PORT, and that rank 0's host started and can be reached"
    is_local = is_loopback(address)
    log.find(
        Verdict.FAILURE,
        log.standing(events),
        "wrong-interface" if is_local else "peer-unreachable",
        what + (f" at {address}" if address else "") + (", a loopback address" * is_local),
        certainty=Certainty.LIKELY if is_local and is_gloo else Certainty.POSSIBLE,
        evidence=[
            quote(events),
            "no other host can be reached there; if the job has one host, the peer was not running"
            if is_local
            else "a wrong address, a firewall and a peer that has exited all look like this",
            "Gloo could not resolve its host's name, and fell back to loopback"
            * bool(log["gloo.loopback"]),
        ],
        help=_SET_INTERFACE if is_gloo else advice,
        waiting=ranks_of(events),
    )


def missing_ranks(log: Log) -> None:
    if log.is_explained:
        return
    started = log["torch.started"]
    seen = {member for event in started if (member := number(event, "member")) is not None}
    size = min((number(started[0], "size") or 0) if started else 0, LARGEST_WORLD)
    unseen = set(range(size)) - seen
    lines = f"start-up lines are here for {name_ranks(seen)} of {size}" if unseen else ""
    if events := log["torch.joined"]:
        joined, wanted = number(events[0], "joined"), number(events[0], "size")
        counted = f"only {joined} of {wanted}" if wanted else "not all"
        headline = f"{counted} processes joined the rendezvous before it timed out"
        culprits = unseen if (joined, wanted) == (len(seen), size) else set()
        log.find(
            Verdict.DEADLOCK,
            log.standing(events),
            "rank-never-launched",
            f"{ranks_do(culprits, 'has never started')}: {headline}" if culprits else headline,
            certainty=Certainty.LIKELY,
            evidence=[
                quote(events),
                lines,
                "the others were never started, died or could not connect",
            ],
            help=_LAUNCH,
            culprits=culprits,
            waiting=ranks_of(events) | seen,
        )
        return
    went_on = ("torch.all-started", "torch.timeout", "nccl.init-complete", "gloo.timeout")
    # Rank 0 reports the end of the rendezvous, so only its log can show that there was none.
    if unseen and 0 in seen and not any(log[kind] for kind in (*went_on, "ray.folded")):
        log.find(
            Verdict.STALL,
            Standing.LEAD,
            "rank-never-launched",
            f"only {len(seen)} of {size} ranks are seen to start, and the rendezvous never ends",
            certainty=Certainty.POSSIBLE,
            evidence=[lines, f"if this is every host's log, {name_ranks(unseen)} never started"],
            help=_LAUNCH,
            waiting=seen,
        )


def missing_unique_id(log: Log) -> None:
    if not (events := log["torch.no-unique-id"]) or log.is_explained:
        return
    is_late = any("time" in event.fields.get("error", "").lower() for event in events)
    log.find(
        Verdict.FAILURE,
        log.standing(events),
        "timed-out" if is_late else "peer-lost",
        "ranks waited for the first rank of their group to begin its first collective, and "
        + ("it did not come in time" if is_late else "lost the store"),
        certainty=Certainty.LIKELY,
        evidence=[quote(events), "`[0]` is a rank within the group: rank 0, in the default group"],
        help="read that rank's log: it was still busy, took another path, or had already failed",
        waiting=ranks_of(events),
    )


def build_lock(log: Log) -> None:
    if not (events := log["torch.build"]):
        return
    locks = f"{events[-1].fields.get('root')}/*/lock"
    if log.has_stacks or log.is_explained:
        log.note(f"an extension's build began and is not seen to end; its lock file is {locks}")
        return
    log.find(
        Verdict.STALL,
        Standing.LEAD,
        "build-lock",
        "the log stops where PyTorch waits for the lock file of an extension's build",
        certainty=Certainty.POSSIBLE,
        evidence=[quote(events), "this is normal while another process compiles the extension"],
        help=f"if `pgrep -a ninja` shows no build on any host that shares it, delete {locks}",
    )
