"""A root of the wait-for graph, and the parts that every finding about one shares."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from rankle.analysis.findings import phrases
from rankle.analysis.findings.ways_out import ways_out
from rankle.analysis.graph.nodes import Actor, Mismatch, Node
from rankle.analysis.graph.permanence import Permanence, Permanent, WayOut
from rankle.analysis.graph.solver import Drainage, WaitGraph
from rankle.analysis.job.index import Job
from rankle.model.escapes import NOTEWORTHY, Escape
from rankle.model.report import Certainty, Finding, Place, Verdict, doubt_of
from rankle.model.threads import Frame, WaitKind
from rankle.model.wording import name_ranks, ranks_do

_MOST_STEPS = 10
_MOST_AT_ONE_LINE = 2
_MOST_PLACES = 8
_CASTS_DOUBT = (Escape.TIMER, Escape.SIGNAL, Escape.STRANGER)
_NATIVE_PLACES = (WaitKind.MUTEX, WaitKind.NATIVE, WaitKind.SPIN, WaitKind.GIL)


@dataclass(frozen=True)
class Explanation:
    """What a rule says about a root."""

    code: str
    verdict: Verdict
    headline: str
    help: str
    culprits: Iterable[int | None] = ()
    facts: Sequence[str] = ()
    first_places: Sequence[tuple[Actor, Frame]] = ()
    at_most: Certainty = Certainty.PROVEN


@dataclass
class Cause:
    job: Job
    graph: WaitGraph[Node]
    permanence: Permanence
    drainage: Drainage[Node]
    root: list[Node]
    is_cycle: bool = False
    twins: Sequence[Node] = ()
    """The nodes of other cycles, in other ranks, that are just like the root."""
    upstream: list[Node] = field(init=False)

    def __post_init__(self) -> None:
        self.upstream = self.drainage.upstream([*self.root, *self.twins])

    @cached_property
    def actors(self) -> list[Actor]:
        return sorted((node for node in self.root if isinstance(node, Actor)), key=_in_order)

    @cached_property
    def victims(self) -> list[Actor]:
        return [node for node in self.upstream if isinstance(node, Actor)]

    @cached_property
    def ranks(self) -> set[int]:
        return _ranks_of(self.actors)

    @cached_property
    def waiting_ranks(self) -> set[int]:
        """Those outside the root."""
        return _ranks_of(self.victims) - self.ranks

    @cached_property
    def awaited(self) -> bool:
        """Whether another rank waits for the root."""
        return bool(self.waiting_ranks) or any(actor.blocked_call for actor in self.victims)

    @property
    def stuck(self) -> bool:
        return self.root[0] in self.graph.stuck

    @cached_property
    def outlook(self) -> Permanent | list[WayOut]:
        """A root that is no thread has no wait of its own: those who wait for it count too."""
        front, seen = list(self.root), set(self.root)
        for node in () if self.actors else front:
            if not isinstance(node, Actor):
                front += (
                    waiters := [n for n in self.drainage.waiters.get(node, ()) if n not in seen]
                )
                seen.update(waiters)
        return self.permanence.of(front)

    def doing(self, actor: Actor) -> str:
        return phrases.doing(actor, self.graph)

    def finding(self, explanation: Explanation) -> Finding:
        culprits = {rank for rank in explanation.culprits if rank is not None}
        facts = list(explanation.facts)
        if twins := _ranks_of(self.twins) - self.ranks:
            facts.append(f"the same has happened in {name_ranks(twins)}")
            culprits |= twins if culprits else set()
        everyone = sorted([*self.actors, *self.victims], key=lambda a: a.rank not in culprits)
        needs = (self.graph.needs.get(node) for node in (*self.root, *self.upstream))
        inferred = any(need and not need.observed for need in needs)
        limits = [explanation.at_most, Certainty.LIKELY if inferred else Certainty.PROVEN]
        is_permanent, ways = self._ways()
        if self.stuck and self.actors and any(way.escape in _CASTS_DOUBT for way in ways):
            limits.append(Certainty.LIKELY)
        # That a socket may be answered needs no saying, nor that a dump shows only one moment.
        told = [way for way in ways if self.stuck or self.is_cycle or way.escape in NOTEWORTHY]
        hopes = [] if is_permanent or self.job.snapshot.from_files else ways_out(told)
        waiting = self.waiting_ranks | (self.ranks if culprits else set())
        return Finding(
            code=explanation.code,
            headline=explanation.headline,
            certainty=max(limits, key=doubt_of),
            culprit_ranks=tuple(sorted(culprits)),
            waiting_ranks=tuple(sorted(waiting - culprits)),
            places=_places(explanation.first_places, everyone, culprits),
            evidence=(*facts, *self._chain(everyone), *hopes),
            help=explanation.help,
            permanent=is_permanent,
            escapes=tuple(dict.fromkeys(way.escape for way in ways)),
        )

    def _ways(self) -> tuple[bool, Sequence[WayOut]]:
        if not isinstance(self.outlook, Permanent):
            # A root that runs or sleeps has no wait to get out of.
            is_moving = bool(self.actors) and self.root[0] not in self.graph.needs
            return False, () if is_moving else self.outlook
        return (True, self.outlook.fatal_timers) if self.stuck else (False, self._helpers())

    def _helpers(self) -> list[WayOut]:
        """Threads that are still expected to end a wait, although their code shows no way to."""
        needs = filter(None, map(self.graph.needs.get, self.root))
        others = (node for need in needs for node in need.helpers if node not in self.graph.stuck)
        return [WayOut(Escape.THREAD, node) for node in others if isinstance(node, Actor)][:1]

    def _chain(self, actors: Sequence[Actor]) -> list[str]:
        """One line for each distinct wait, from the root outwards."""
        steps: dict[tuple[str, str, bool], list[int]] = defaultdict(list)
        kinds: dict[Frame | None, set[object]] = defaultdict(set)
        unshown = 0
        for actor in actors:
            # Thousands may wait at one line, each for another group or peer. A few stand for all.
            kind, here = actor.call and (actor.call.group, actor.call.peer), kinds[actor.frame]
            if len(actors) > _MOST_STEPS and len(here) >= _MOST_AT_ONE_LINE and kind not in here:
                unshown += 1
                continue
            here.add(kind)
            text = self.doing(actor) + phrases.inside(actor) + phrases.at(actor)
            text += self._basis(actor)
            if actor.leads_rank and actor.rank is not None:
                steps["", text, actor.rank in self.ranks].append(actor.rank)
            else:
                steps[phrases.name(actor), text, False] = []
        lines = [
            f"{who} {text}" if who else ranks_do(ranks, text)
            for (who, text, _), ranks in steps.items()
        ]
        if len(lines) > _MOST_STEPS:
            unshown += sum(len(ranks) or 1 for ranks in list(steps.values())[_MOST_STEPS - 1 :])
            del lines[_MOST_STEPS - 1 :]
        return lines + [f"and {unshown:,} more threads wait in turn"] * bool(unshown)

    def _basis(self, actor: Actor) -> str:
        need = self.graph.needs.get(actor)
        if need is None or not (need.on or actor in self.graph.stuck):
            return ""
        through = (self.graph.needs.get(node) for node in need.on if isinstance(node, Mismatch))
        observed = need.observed and all(each is None or each.observed for each in through)
        return "" if observed else " (inferred)"


def _ranks_of(nodes: Iterable[Node]) -> set[int]:
    return {node.rank for node in nodes if isinstance(node, Actor) and node.rank is not None}


def _in_order(actor: Actor) -> tuple[int, int, int]:
    return -1 if actor.rank is None else actor.rank, actor.process.pid, actor.thread.tid


def _places(
    first: Sequence[tuple[Actor, Frame]], actors: Sequence[Actor], culprits: set[int]
) -> tuple[Place, ...]:
    """The user's own code first, and in that the culprits'."""
    spots = list(first)
    for actor in actors:
        shows_native = not actor.call and (actor.wait_kind in _NATIVE_PLACES or not actor.frame)
        frames = actor.frame, phrases.native_frame(actor) if shows_native else None
        spots += [(actor, frame) for frame in frames if frame]
    spots.sort(key=lambda spot: (spot[0].rank not in culprits, not phrases.is_users(spot[1])))
    merged: dict[tuple[Place, bool], list[int]] = defaultdict(list)
    of_mains: dict[Frame, Place] = {}
    for actor, frame in spots:
        place = of_mains.get(frame) if actor.leads_rank else None
        place = place or replace(phrases.place(actor, frame), rank=None)
        if actor.leads_rank:
            of_mains[frame] = place
        ranks = merged[place, actor.rank in culprits]
        ranks += [] if actor.rank is None else [actor.rank]
    places = [
        replace(place, rank=min(ranks, default=None), ranks=tuple(sorted(set(ranks))))
        for (place, _), ranks in merged.items()
    ]
    return tuple(places[:_MOST_PLACES])
