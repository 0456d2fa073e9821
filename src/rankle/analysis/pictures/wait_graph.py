"""The wait-for graph, with alike nodes folded into one box."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from rankle.analysis.diagnose import has_trait
from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Trait
from rankle.analysis.graph.build import Graph
from rankle.analysis.graph.nodes import Anyone, MatchNode, MismatchNode
from rankle.analysis.graph.solver import Drainage
from rankle.analysis.job.actors import Absentee, Actor, Fate, Node
from rankle.analysis.job.index import Job
from rankle.model.endings import Ending
from rankle.model.pictures import Arrow, Box, Part
from rankle.model.report import Finding, Report, Verdict
from rankle.model.wording import for_many, listed, name_ranks

_LONGEST_UNFOLDED_CYCLE, _DEEPEST, _FEW_BOXES, _MOST_BOXES, _SAMPLES = 6, 6, 10, 20, 16
_FATES = {Fate.EXITED: "has exited", Fate.NEVER_CAME: "has never come", Fate.UNSEEN: "was not seen"}

Drawing = tuple[tuple[Box, ...], tuple[Arrow, ...]]


def folded_graph(graph: Graph, report: Report) -> Drawing:
    job = graph.job
    first = report.findings[0] if report.findings else None
    if report.verdict is Verdict.HEALTHY:
        return (), ()
    on_network = first and has_trait(first, Trait.BLAMES_NETWORK)
    if first and (job.snapshot.has_endings or not job.leads or on_network):
        return _from_finding(job, first)
    drainage = graph.drains([*graph.leads, *graph.stuck_aside])
    depths, cycles = _depths(drainage)
    groups = _folded(drainage, depths, cycles, _DEEPEST)
    if len(groups) > _FEW_BOXES:
        # Along a pipeline, each stage would otherwise repeat the picture of the one before.
        groups = _folded(drainage, depths, cycles, 1)
    rest = [node for nodes in groups[_MOST_BOXES:] for node in nodes]
    groups = groups[:_MOST_BOXES]

    def part(node: Node) -> Part:
        if node in cycles or depths[node]:
            return Part.CYCLE if node in cycles else Part.WAITER
        if isinstance(node, Absentee) and node.fate is Fate.UNSEEN:
            return Part.UNSEEN
        is_blamed = isinstance(node, Actor) and first and node.rank in first.culprit_ranks
        return Part.CAUSE if drainage.waiters.get(node) or is_blamed else Part.FREE

    boxes = [
        _box(graph, nodes, part(nodes[0]), min(depths[nodes[0]], _DEEPEST)) for nodes in groups
    ]
    if rest:
        count = sum(isinstance(node, Actor) for node in rest)
        title, deepest = f"{count} more threads", max(box.depth for box in boxes) + 1
        boxes.append(Box(title, "are not drawn", Part.WAITER, deepest, False, count=count))
    number = {node: index for index, nodes in enumerate([*groups, rest]) for node in nodes}
    observed: dict[tuple[int, int], bool] = {}
    for node, others in drainage.edges.items():
        for other in others:
            ends = number[node], number[other]
            # Between folded boxes, any other arrow would draw a cycle where there is none.
            if node in cycles or boxes[ends[0]].depth > boxes[ends[1]].depth:
                observed[ends] = observed.get(ends, True) and graph.needs[node].observed
    arrows = (
        Arrow(*ends, is_observed, all(boxes[end].part is Part.CYCLE for end in ends))
        for ends, is_observed in observed.items()
    )
    return tuple(boxes), tuple(arrows)


def _depths(drainage: Drainage[Node]) -> tuple[dict[Node, int], dict[Node, list[Node]]]:
    """Nearest first. Also, for each node of a cycle, that cycle."""
    roots = sorted(drainage.roots(), key=lambda root: not drainage.waiters.get(root[0]))
    cycles = {node: root for root in roots for node in root if drainage.edges[node]}
    queue = [node for root in roots for node in root]
    depths = dict.fromkeys(queue, 0)
    for node in queue:
        for waiter in drainage.waiters.get(node, ()):
            if waiter not in depths:
                depths[waiter] = depths[node] + 1
                queue.append(waiter)
    return depths, cycles


def _folded(
    drainage: Drainage[Node], depths: dict[Node, int], cycles: dict[Node, list[Node]], deepest: int
) -> list[list[Node]]:
    folds: dict[Hashable, list[Node]] = defaultdict(list)
    for node, depth in depths.items():
        if node in cycles and len(cycles[node]) <= _LONGEST_UNFOLDED_CYCLE:
            folds[node].append(node)
            continue
        # Calls are alike if the same lines wait in them.
        waiters = drainage.waiters.get(node, ())[:1] if isinstance(node, MatchNode) else ()
        likeness = *map(_likeness, (node, *waiters)), node in cycles, min(depth, deepest)
        folds[likeness].append(node)
    return list(folds.values())


def _likeness(node: Node) -> Hashable:
    if isinstance(node, Actor):
        operation = node.call.operation if node.call else node.wait_kind
        return node.process.role, node.is_main or node.duty, node.frame, operation, node.halted
    if isinstance(node, MatchNode):
        return node.operation
    return node.fate if isinstance(node, Absentee) else type(node).__name__


def _box(graph: Graph, nodes: Sequence[Node], part: Part, depth: int) -> Box:
    node, count = nodes[0], len(nodes)
    if isinstance(node, Actor):
        ranks = [each.rank for each in nodes if isinstance(each, Actor) and each.rank is not None]
        title = phrases.name(node) + f", and {count - 1} alike" * (count > 1)
        if node.leads_rank and ranks:
            title = name_ranks(ranks)
        frame = node.frame or node.native_frame
        doing = phrases.doing(node, graph)
        samples = (each for each in nodes[:: max(1, count // _SAMPLES)] if isinstance(each, Actor))
        if any(phrases.doing(each, graph) != doing for each in samples):
            doing = f"{phrases.name(node)}, for one, {doing}"
        elif count > 1:
            doing = for_many(doing)
        where, thread = phrases.position(frame) if frame else "", node.thread
        return Box(title, doing, part, depth, True, where, thread.python, thread.native, count)
    if isinstance(node, MatchNode):
        member = graph.job.ranks.get(node.present[0]) if node.present else None
        title, doing = f"`{node.operation}`", phrases.match_name(node.match, member)
        doing = f"on {count} groups" if count > 1 else doing
    elif isinstance(node, MismatchNode):
        calls = ((s.operation.name, phrases.detail(node.mismatch, s)) for s in node.mismatch.sides)
        sides = [f"`{' '.join(call).strip()}`" for call in calls]
        title, doing = "calls that cannot match", listed(sides, 3)
    elif isinstance(node, Anyone):
        title, doing = phrases.name(node), "any one thread could answer"
    elif not isinstance(node, Absentee):
        title, doing = node.name(), "waits" if node in graph.needs else "is waited for"
    else:
        ranks = [n.rank for n in nodes if isinstance(n, Absentee) and n.rank is not None]
        title, doing = name_ranks(ranks) if ranks else phrases.name(node), _FATES[node.fate]
        doing = for_many(doing) if count > 1 else doing
    return Box(title, doing, part, depth, False, count=count)


def _from_finding(job: Job, finding: Finding) -> Drawing:
    """Where there are no waits to follow: the cause, and those that it has held up."""
    if not (finding.culprit_ranks or finding.culprit_hosts):
        return (), ()
    process = job.ranks.get(min(finding.culprit_ranks, default=-1))
    ending = (process and process.ending) or Ending()
    crash, raised = ending.crash, ending.raised
    python = raised.frames if raised else ending.last_seen
    python, native = (crash.python, crash.native) if crash else (python, ())
    title = name_ranks(finding.culprit_ranks) if finding.culprit_ranks else "the network"
    doing = finding.headline.removeprefix(title).strip()
    cause = Box(title, doing, Part.CAUSE, 0, bool(python or native), "", python, native)
    if not (waiting := finding.waiting_ranks):
        return (cause,), ()
    held_up = "held up, or failed as a consequence"
    victims = Box(name_ranks(waiting), held_up, Part.WAITER, 1, False, count=len(waiting))
    return (cause, victims), (Arrow(1, 0, observed=False),)
