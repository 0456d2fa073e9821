"""Starting and stopping: the rendezvous, extensions' build locks, and signals to torchrun."""

import signal

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Standing, Words
from rankle.analysis.rules.absences import RANK_NEVER_LAUNCHED
from rankle.analysis.rules.connections import PEER_UNREACHABLE, unreachable
from rankle.analysis.rules.failures import PEER_LOST, TIMED_OUT
from rankle.analysis.rules.messages import LARGEST_LOGGED_WORLD, Log, number, quote, ranks_behind
from rankle.analysis.rules.outside import stopped
from rankle.frameworks.torch.rules.roots import BUILD_LOCK
from rankle.model.report import Blame, Certainty, Verdict
from rankle.model.threads import CallKind
from rankle.model.wording import name_ranks, ranks_do

PORT_IN_USE = Code(
    "port-in-use",
    Section.SETUP,
    "The rendezvous store could not listen.",
    "Choose another `MASTER_PORT`.",
)

_LAUNCH = (
    "start every rank: in Slurm use `srun`, with the node and task counts that the trainer has; "
    "if they were started, the first error is in their logs"
)


def port(log: Log) -> None:
    if events := log["torch.port-taken"] or (log["torch.no-listener"] and log["torch.bind-failed"]):
        log.find(
            Verdict.FAILURE,
            log.standing(events),
            PORT_IN_USE,
            "the rendezvous store could not listen, because its port is in use",
            evidence=[quote(events)],
            help="choose another MASTER_PORT, or end the run that holds it (`ss -ltnp`)",
        )


def _unresolved(log: Log) -> bool:
    """The warning alone is harmless: IPv4 is tried next."""
    failed = {each.fields.get("host") for each in log["torch.store-unreachable"]}
    warned, calls = log["torch.unresolved"], (call for _, _, call in log.job.waiters)
    unranked = (actor.blocked_call for actor in log.job.leads if actor.blocked_call)
    is_waiting = any(call.kind is CallKind.RENDEZVOUS for call in (*calls, *unranked))
    events = [each for each in warned if each.fields["host"] in failed or is_waiting]
    if events and not log.is_explained:
        log.find(
            Verdict.FAILURE,
            log.standing([*events, *log["torch.store-unreachable"]]),
            PEER_UNREACHABLE,
            f"a node cannot resolve the rendezvous host's name, {events[0].fields['host']}",
            certainty=Certainty.LIKELY,
            evidence=[quote(events), quote(log["torch.store-unreachable"]) if failed else ""],
            help="give an address instead, or mend DNS or /etc/hosts; `getent hosts NAME` tests it",
        )
    return bool(events)


def signalled(log: Log) -> None:
    """A scheduler that gives its reason has been asked already."""
    for event in log["torch.signal"][:1]:
        sent = number(event, "number") or signal.SIGTERM
        headline = (
            f"torchrun received {phrases.signal_name(sent)} from outside, and ended its ranks"
        )
        advice, blame = "find out who sent it: a scheduler, a script or a person", Blame.UNKNOWN
        if sent == signal.SIGHUP:
            advice = (
                "its terminal closed, and `nohup` does not help: use tmux, setsid or a scheduler"
            )
            blame = Blame.CONFIGURATION
        stopped(log, log["torch.signal"], Words(headline, advice), blame)


def store(log: Log) -> None:
    if _unresolved(log):
        return
    advice = "check MASTER_ADDR and MASTER_PORT, and that rank 0's host started and can be reached"
    what = "the rendezvous store was not reached"
    unreachable(log, log["torch.store-unreachable"], what, advice)


def missing_ranks(log: Log) -> None:
    if log.is_explained:
        return
    started = log["torch.started"]
    seen = {member for event in started if (member := number(event, "member")) is not None}
    size = min((number(started[0], "size") or 0) if started else 0, LARGEST_LOGGED_WORLD)
    unseen = set(range(size)) - seen
    lines = f"start-up lines are here for {name_ranks(seen)} of {size}" if unseen else ""
    if events := log["torch.joined"]:
        joined, wanted = number(events[0], "joined"), number(events[0], "size")
        counted = f"only {joined} of {wanted}" if wanted else "not all"
        headline = f"{counted} processes joined the rendezvous before it timed out"
        culprits = unseen if (joined, wanted) == (len(seen), size) else set()
        reason = "the others were never started, died or could not connect"
        log.find(
            Verdict.DEADLOCK,
            log.standing(events),
            RANK_NEVER_LAUNCHED,
            f"{ranks_do(culprits, 'has never started')}: {headline}" if culprits else headline,
            certainty=Certainty.LIKELY,
            evidence=[quote(events), lines, reason],
            help=_LAUNCH,
            culprits=culprits,
            waiting=ranks_behind(events) | seen,
        )
        return
    went_on = ("torch.all-started", "torch.timeout", "nccl.init-complete", "gloo.timeout")
    # Rank 0 reports the end of the rendezvous, so only its log can show that there was none.
    if unseen and 0 in seen and not any(log[kind] for kind in (*went_on, "ray.folded")):
        log.find(
            Verdict.STALL,
            Standing.LEAD,
            RANK_NEVER_LAUNCHED,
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
        TIMED_OUT if is_late else PEER_LOST,
        "ranks waited for the first rank of their group to begin its first collective, and "
        + ("it did not come in time" if is_late else "lost the store"),
        certainty=Certainty.LIKELY,
        evidence=[quote(events), "`[0]` is a rank within the group: rank 0, in the default group"],
        help="read that rank's log: it was still busy, took another path, or had already failed",
        waiting=ranks_behind(events),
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
        BUILD_LOCK,
        "the log stops where PyTorch waits for the lock file of an extension's build",
        certainty=Certainty.POSSIBLE,
        evidence=[quote(events), "this is normal while another process compiles the extension"],
        help=f"if `pgrep -a ninja` shows no build on any host that shares it, delete {locks}",
    )
