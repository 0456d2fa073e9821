"""Time-outs that are not of a collective: a monitored barrier's, and the watchdog's own."""

from rankle.analysis.findings.codes import Code, Section, Trait
from rankle.analysis.rules.messages import RANK_BEHIND, Log, members, quote, ranks_behind, writers
from rankle.frameworks.torch.rules.timeouts import LOOK_THERE
from rankle.model.report import Certainty, Verdict
from rankle.model.wording import ranks_do

WATCHDOG_STUCK = Code(
    "watchdog-stuck",
    Section.UNKNOWN,
    "The thread of PyTorch's watchdog stopped making progress.",
    "Catch the hang with `rankle run` or `attach`.",
    traits=Trait.UNEXPLAINED_HANG,
)


def monitored_barrier(log: Log) -> None:
    if not (events := log["torch.barrier"]):
        return
    # The group's first rank prints it. If that is not rank 0, the numbers are not global.
    absent = set(members(events[0]))
    is_world = events[0].rank in (None, 0)
    headline = ranks_do(absent, "has not reached `monitored_barrier` in time")
    doubt = "without `wait_all_ranks=True`, only the first absent rank is named"
    log.find(
        Verdict.STALL,
        log.standing([*events, *log["torch.barrier-reached"]]),
        RANK_BEHIND,
        headline if is_world else f"{headline} (numbered within the group)",
        certainty=Certainty.LIKELY,
        evidence=[quote(events), doubt],
        help=LOOK_THERE,
        culprits=absent if is_world else (),
        waiting=ranks_behind(events),
    )


def stuck_watchdog(log: Log) -> None:
    if not (events := log["torch.watchdog-stuck"]):
        return
    if log.is_explained:
        log.note(f"the watchdog's own thread was stuck too: {quote(events)}")
        return
    gil = "PyTorch then failed to get the GIL, so a thread may be blocked while it holds that"
    unknown = "a CUDA or NCCL call that blocks, or a held GIL, does this"
    log.find(
        Verdict.STALL,
        log.standing(events),
        WATCHDOG_STUCK,
        f"PyTorch's watchdog thread stopped making progress in {writers(events)}",
        certainty=Certainty.POSSIBLE,
        evidence=[quote(events), gil if log["torch.gil"] else unknown],
        help="raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC, and use `rankle attach` during the hang",
    )
