"""Waits that end at a rank's GPU, or at a call that every rank has given to its own."""

from collections.abc import Collection

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section
from rankle.analysis.findings.fault import Basis, Fault, Words
from rankle.analysis.graph.nodes import DeviceNode, Lag, MatchNode
from rankle.analysis.graph.roots import Root
from rankle.analysis.job.index import Job
from rankle.analysis.operations.matcher import Match
from rankle.analysis.operations.table import Pairing
from rankle.analysis.rules.absences import CALL_UNDER_WAY
from rankle.analysis.rules.sinks import while_others_wait
from rankle.model.report import Certainty, Verdict
from rankle.model.threads import WaitKind
from rankle.model.wording import listed, name_ranks, ranks_do

DEVICE_BEHIND = Code(
    "device-behind",
    Section.LATE,
    "A rank's GPU has not got through the work that the others wait for.",
    "Look at the kernels that it was given before, at that GPU, and at its links.",
    "A long kernel looks like an endless one. A dump may have been taken earlier than the rest.",
)

WHERE_IT_LIES = "the cause lies in an earlier kernel of that rank, in its GPU, or in its link"
LOOK_AT_THE_GPU = (
    "on that host, look for Xid lines in `dmesg` and at `nvidia-smi -q`; if the GPU is well, "
    "find the kernel that does not end with CUDA_LAUNCH_BLOCKING=1"
)
_MOST_NAMED = 4


def name_device(root: Root) -> Fault | None:
    node = root.nodes[0]
    if isinstance(node, DeviceNode):
        return _behind(root, [each for each in root.nodes if isinstance(each, DeviceNode)])
    if isinstance(node, MatchNode) and root.was_watched:
        is_queued = any(each.queue for each in node.match.operations.values())
        return _none_finished(root, node) if is_queued else None
    if not (root.was_watched and root.actors and root.actors[0].waits_for_device):
        return None
    actor = root.actors[0]
    if actor.thread.wait and actor.wait_kind is WaitKind.KERNEL:
        what = f"{phrases.waiting(actor, actor.thread.wait)}, inside the GPU's driver"
    elif actor.blocked_call and (root.waiting_ranks or _faults(root.job, root.ranks)):
        what = "waits for its GPU, on which none of its recorded calls is unfinished"
    elif actor.blocked_call:
        headline = ranks_do(root.ranks, "waits for its GPU") + ", and no record shows what for"
        advice = "if this lasts longer than any kernel should, " + LOOK_AT_THE_GPU
        return _naming_nobody(Words(headline, advice))
    else:
        return None
    return _blaming(root, ranks_do(root.ranks, what) + while_others_wait(root), [])


def _behind(root: Root, nodes: list[DeviceNode]) -> Fault:
    nodes.sort(key=lambda node: node.rank)
    first, job = nodes[0], root.job
    verb = "started" if first.lag is Lag.UNSTARTED else "finished"
    facts = [
        f"rank {node.rank} has issued {_call(job, node.match, node.rank)}{_contrast(node, verb)}"
        for node in nodes[:_MOST_NAMED]
    ]
    gpus = "the GPU of" if len(nodes) == 1 else "the GPUs of"
    has = "has" if len(nodes) == 1 else "have"
    name = first.match.operations[first.rank].name
    headline = f"{gpus} {name_ranks(root.ranks)} {has} not {verb} `{name}`"
    if first.lag in (Lag.UNFINISHED, Lag.UNSTARTED):
        headline += f", which others have {verb}"
    return _blaming(root, headline, facts)


def _contrast(node: DeviceNode, verb: str) -> str:
    if node.lag is Lag.IDLE:
        return ", and its GPU runs nothing while the others' are busy"
    started = [rank for rank, each in node.match.operations.items() if each.started]
    others = node.match.finished if node.lag is Lag.UNFINISHED else started
    if node.lag is Lag.FAULTY or not others:
        return ""
    what = "the other side" if node.match.channel.pairing is Pairing.PEER else "it"
    return "; " + ranks_do(others, f"has {verb} {what}")


def _call(job: Job, match: Match, rank: int) -> str:
    if match.channel.pairing is Pairing.PEER:
        return phrases.exchange(match, rank, job.ranks.get(rank))
    return f"`{match.operations[rank].name}` ({phrases.match_name(match, job.ranks.get(rank))})"


def _faults(job: Job, ranks: Collection[int]) -> list[str]:
    processes = [job.ranks[rank] for rank in sorted(ranks) if rank in job.ranks]
    return [
        f"{each.device.name} of rank {each.rank} {listed(each.device.faults)}"
        for each in processes
        if each.device and each.device.faults
    ]


def _blaming(root: Root, headline: str, facts: list[str]) -> Fault:
    processes = [root.job.ranks[rank] for rank in root.ranks if rank in root.job.ranks]
    faults = _faults(root.job, root.ranks)[:_MOST_NAMED]
    headline += f": {faults[0]}" if faults else ""
    words = Words(headline, LOOK_AT_THE_GPU, [*facts, *faults[1:], WHERE_IT_LIES * (not faults)])
    return Fault(
        DEVICE_BEHIND,
        Verdict.STALL,
        words,
        root.ranks,
        certainty=Certainty.LIKELY,
        basis=Basis.WAITS if root.actors else Basis.OPERATIONS,
        hosts={each.host for each in processes} - {""},
        devices={each.device.name for each in processes if each.device},
    )


def _none_finished(root: Root, node: MatchNode) -> Fault:
    call = _call(root.job, node.match, next(iter(node.match.operations)))
    headline = f"every rank has issued {call}, and it has not finished on their GPUs"
    if all(each.started for each in node.match.operations.values()):
        advice = "check the links between these GPUs, and look for Xid lines in `dmesg`"
        return _naming_nobody(Words(headline, advice, ["every GPU has started it"]))
    facts = [
        "a GPU is still in an earlier kernel, or has failed, or a link has",
        "which GPUs have started the call is not recorded",
    ]
    advice = (
        "if this lasts longer than any kernel should, look for Xid lines in `dmesg`; with "
        "TORCH_NCCL_ENABLE_TIMING=1 the job records which GPU has not started the call"
    )
    return _naming_nobody(Words(headline, advice, facts))


def _naming_nobody(words: Words) -> Fault:
    return Fault(CALL_UNDER_WAY, Verdict.STALL, words, certainty=Certainty.POSSIBLE)
