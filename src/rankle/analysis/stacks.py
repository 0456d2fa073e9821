"""Every stack of the job, with identical ones merged."""

from collections import defaultdict

from rankle.analysis import phrases
from rankle.analysis.graph import WaitGraph
from rankle.analysis.job import Job
from rankle.analysis.nodes import Actor, Node
from rankle.model.report import Stack
from rankle.model.snapshot import Role
from rankle.model.wording import listed, name_ranks


def merged_stacks(job: Job, graph: WaitGraph[Node]) -> tuple[Stack, ...]:
    groups: dict[object, list[Actor]] = defaultdict(list)
    for actor in job.actors:
        thread = actor.thread
        doing = "is idle" if actor.idle else phrases.doing(actor, graph)
        groups[actor.process.role, actor.is_main, doing, thread.python, thread.native].append(actor)
    ordered = sorted(
        groups.values(),
        key=lambda g: (g[0].process.role is Role.LAUNCHER, g[0].idle, not g[0].is_main),
    )
    return tuple(
        Stack(
            _who(actors),
            "is idle" if actors[0].idle else phrases.doing(actors[0], graph),
            actors[0].thread.python,
            actors[0].thread.native,
        )
        for actors in ordered
    )


def _who(actors: list[Actor]) -> str:
    first = actors[0]
    if len(actors) == 1 or first.process.role is not Role.RANK or first.rank is None:
        return listed([phrases.name(actor) for actor in actors], 3)
    ranks = name_ranks(actor.rank or 0 for actor in actors)
    return ranks if first.is_main else f"{len(actors)} threads `{first.thread.name}` of {ranks}"
