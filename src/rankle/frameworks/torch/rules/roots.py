"""Roots that are torch's own: a build lock, torchrun's rendezvous, and a pipeline's stages."""

from collections import defaultdict

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section, Trait
from rankle.analysis.findings.fault import EVEN_SIDES, Fault, Words
from rankle.analysis.graph.roots import Root
from rankle.analysis.job.actors import Actor
from rankle.analysis.rules.call_cycles import is_between_ranks, with_branches
from rankle.analysis.rules.cycles import name_cycle
from rankle.analysis.rules.divergence import fork_between, hidden_advice, minority
from rankle.analysis.rules.mismatches import UNEVEN_STEPS, uneven_advice
from rankle.frameworks import torch
from rankle.frameworks.torch import parallel
from rankle.knowledge.framework import any_at
from rankle.model.report import Certainty, Verdict
from rankle.model.wording import listed, ranks_do

MICROBATCH_MISMATCH = Code(
    "microbatch-mismatch",
    Section.CALLS,
    "The stages of a pipeline were given different numbers of micro-batches.",
    "Give every stage the same number.",
    traits=Trait.DISAGREEMENT,
)
BUILD_LOCK = Code(
    "build-lock",
    Section.LATE,
    "A rank waits on the lock file of a JIT extension.",
    "If no build is running, delete the `lock` file.",
    "A build may be under way on another host.",
    traits=Trait.ONE_STACK | Trait.OWN_CAUSE,
)
NODES_MISSING = Code(
    "nodes-missing",
    Section.LATE,
    "torchrun waits for nodes that have not joined.",
    "Start it on as many nodes as `--nnodes` says.",
    "The others may be late.",
)


def name_root(root: Root) -> Fault | None:
    running = [actor for actor in root.actors if not actor.halted]
    if fault := next(filter(None, (_build_lock(root, actor) for actor in running)), None):
        return fault
    if root.actors and is_between_ranks(root):
        advice = hidden_advice(_in_schedules(root))
        uneven = _uneven_pipeline(root)
        return uneven or (with_branches(root, name_cycle(root), advice) if advice else None)
    if not running or root.stuck or root.is_cycle:
        return None
    if any_at(running[0].thread.python, torch.AGENT_RENDEZVOUS):
        return Fault(
            NODES_MISSING,
            Verdict.STALL,
            Words(
                "torchrun waits for the job's other nodes, and has started no rank",
                "start it on as many nodes as `--nnodes` says, with the same `--rdzv-id` and "
                "endpoint",
            ),
        )
    return None


def _build_lock(root: Root, actor: Actor) -> Fault | None:
    if not any_at(actor.thread.python[:1], torch.WAITS_FOR_BUILD):
        return None
    builders = [a for a in root.job.actors if any_at(a.thread.python, torch.BUILDS_EXTENSION)]
    if builders:
        headline = (
            f"{phrases.name(actor)} waits for {phrases.name(builders[0])} to build an extension"
        )
        advice = "let the build finish, or build the extension before the job"
        return Fault(BUILD_LOCK, Verdict.STALL, Words(headline, advice), certainty=Certainty.LIKELY)
    return Fault(
        BUILD_LOCK,
        Verdict.STALL,
        Words(
            f"{phrases.name(actor)} waits on the lock file of a JIT extension, which is probably "
            "stale",
            "check that no build is running (`pgrep -a ninja`), then delete the `lock` file in the "
            "extension's folder under $TORCH_EXTENSIONS_DIR or ~/.cache/torch_extensions",
            [
                "a build that was killed leaves its lock; while another process builds, this is "
                "normal"
            ],
        ),
        root.ranks,
        certainty=Certainty.LIKELY,
    )


def _in_schedules(root: Root) -> list[Actor]:
    return [a for a in root.actors if any_at(a.thread.python, parallel.SCHEDULES)]


def _uneven_pipeline(root: Root) -> Fault | None:
    """A schedule pairs its own sends and receives, if every stage is told to do as much."""
    counts: dict[int, list[int]] = defaultdict(list)
    for actor in root.actors:
        if _microbatches(actor) and actor.rank is not None:
            counts[_microbatches(actor)].append(actor.rank)
    stepping = _in_schedules(root)
    advice = hidden_advice(stepping) or uneven_advice()
    if len(counts) > 1:
        # The cycle may hold only two neighbours; the stages that wait for it show the usual count.
        for actor in root.victims:
            if actor.leads_rank and _microbatches(actor) and actor.rank is not None:
                counts[_microbatches(actor)].append(actor.rank)
        camps = sorted(counts.items(), key=lambda camp: len(camp[1]))
        sides = listed([ranks_do(ranks, f"has {count}") for count, ranks in camps], 3)
        return Fault(
            MICROBATCH_MISMATCH,
            Verdict.DEADLOCK,
            Words(
                f"the stages of a pipeline disagree on the number of micro-batches: {sides}",
                advice,
                [EVEN_SIDES] * (len(camps[-2][1]) == len(camps[-1][1])),
            ),
            minority(list(counts.values())),
        )
    others = [actor for actor in root.actors if actor not in stepping]
    forks = [fork_between(stepping[0], actor) for actor in others] if stepping else []
    if not forks or not all(fork and fork.loop_left_by_them for fork in forks):
        return None
    behind, ahead = ([actor.rank or 0 for actor in side] for side in (stepping, others))
    line = forks[0] and forks[0].loop_left_by_them
    return Fault(
        UNEVEN_STEPS,
        Verdict.DEADLOCK,
        Words(
            f"the stages of a pipeline ran uneven numbers of steps: "
            f"{ranks_do(ahead, f'has left the loop at line {line}')}, "
            f"and {ranks_do(behind, 'is still in it')}",
            advice,
            [EVEN_SIDES] * (len(behind) == len(ahead)),
        ),
        minority([behind, ahead]),
        certainty=Certainty.LIKELY,
    )


def _microbatches(actor: Actor) -> int:
    details = actor.process.details_of("torch", torch.Details)
    return (details and details.microbatches) or 0
