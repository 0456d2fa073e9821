"""Completes a fault that names a root, with what the graph knows: who waits, where and how."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from rankle.analysis.findings import phrases
from rankle.analysis.findings.fault import EVEN_SIDES, Basis, Fault
from rankle.analysis.findings.ways_out import ways_out
from rankle.analysis.graph.nodes import MismatchNode
from rankle.analysis.graph.permanence import Permanent, WayOut
from rankle.analysis.graph.roots import Root, ranks_of
from rankle.analysis.job.actors import Actor, Spot
from rankle.model.escapes import NOTEWORTHY, Escape
from rankle.model.report import Certainty, Place, doubt_of
from rankle.model.threads import Frame, WaitKind
from rankle.model.wording import name_ranks, ranks_do

_MOST_STEPS = 10
_MOST_AT_ONE_LINE = 2
_MOST_PLACES = 8
_CASTS_DOUBT = (Escape.TIMER, Escape.SIGNAL, Escape.STRANGER)
_NATIVE_PLACES = (WaitKind.MUTEX, WaitKind.NATIVE, WaitKind.SPIN, WaitKind.GIL)


def completed(root: Root, fault: Fault) -> Fault:
    culprits, facts = set(fault.culprits), [EVEN_SIDES * fault.is_tie]
    if twins := ranks_of(root.twins) - root.ranks:
        facts.append(f"the same has happened in {name_ranks(twins)}")
        culprits |= twins if culprits else set()
    everyone = sorted([*root.actors, *root.victims], key=lambda a: a.rank not in culprits)
    needs = list(filter(None, map(root.graph.needs.get, (*root.nodes, *root.upstream))))
    permanent, ways = escapes_of(root)
    is_doubtful = root.stuck and root.actors and any(way.escape in _CASTS_DOUBT for way in ways)
    is_inferred = is_doubtful or any(not need.observed for need in needs)
    limit = Certainty.LIKELY if is_inferred else Certainty.PROVEN
    if not root.stuck and any(need.is_guess for need in needs):
        limit = Certainty.POSSIBLE
    # That a socket may be answered needs no saying, nor that a dump shows only one moment.
    told = [way for way in ways if root.stuck or root.is_cycle or way.escape in NOTEWORTHY]
    hopes = ways_out(told) if root.was_watched and not permanent else []
    places = _places(root, fault.spots, everyone, culprits)
    return replace(
        fault.worded(after=[*facts, *_chain(root, everyone), *hopes]),
        basis=fault.basis if fault.basis is Basis.OPERATIONS else Basis.WAITS,
        certainty=max(fault.certainty, limit, key=doubt_of),
        culprits=culprits,
        waiting=(root.waiting_ranks | (root.ranks if culprits else set())) - culprits,
        places=(*fault.places, *(place for place in places if place not in fault.places)),
        is_stuck=root.stuck,
        permanent=permanent,
        escapes=tuple(dict.fromkeys(way.escape for way in ways)),
    )


def escapes_of(root: Root) -> tuple[Permanent | None, Sequence[WayOut]]:
    if not isinstance(outlook := root.outlook, Permanent):
        # A root that runs or sleeps has no wait to get out of.
        is_moving = bool(root.actors) and root.nodes[0] not in root.graph.needs
        return None, () if is_moving else outlook
    return (outlook, outlook.fatal_timers) if root.stuck else (None, _helpers(root))


def _helpers(root: Root) -> list[WayOut]:
    """Threads that are still expected to end a wait, although their code shows no way to."""
    needs = filter(None, map(root.graph.needs.get, root.nodes))
    others = (node for need in needs for node in need.helpers if node not in root.graph.stuck)
    return [WayOut(Escape.THREAD, node) for node in others if isinstance(node, Actor)][:1]


def _chain(root: Root, actors: Sequence[Actor]) -> list[str]:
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
        text = phrases.doing(actor, root.graph) + phrases.whereabouts(actor, root.graph)
        text += _basis(root, actor)
        if actor.leads_rank and actor.rank is not None:
            steps["", text, actor.rank in root.ranks].append(actor.rank)
        else:
            steps[phrases.name(actor), text, False] = []
    lines = [
        f"{who} {text}" if who else ranks_do(ranks, text) for (who, text, _), ranks in steps.items()
    ]
    if len(lines) > _MOST_STEPS:
        unshown += sum(len(ranks) or 1 for ranks in list(steps.values())[_MOST_STEPS - 1 :])
        del lines[_MOST_STEPS - 1 :]
    return lines + [f"and {unshown:,} more threads wait in turn"] * bool(unshown)


def _basis(root: Root, actor: Actor) -> str:
    need = root.graph.needs.get(actor)
    if need is None or not (need.on or actor in root.graph.stuck):
        return ""
    through = (root.graph.needs.get(node) for node in need.on if isinstance(node, MismatchNode))
    observed = need.observed and all(each is None or each.observed for each in through)
    return "" if observed else " (inferred)"


def _places(
    root: Root, first: Sequence[Spot], actors: Sequence[Actor], culprits: set[int]
) -> tuple[Place, ...]:
    """The culprits' first, in the user's own code, and where a call was issued before a wait."""
    spots = [(actor, frame) for actor, frame in first if frame]
    for actor in actors:
        call = phrases.queued_call(actor, root.graph)
        spots += [(actor, call.place)] if call and call.place else []
    for actor in actors:
        shows_native = not actor.call and (actor.wait_kind in _NATIVE_PLACES or not actor.frame)
        frames = actor.frame, actor.native_frame if shows_native else None
        spots += [(actor, frame) for frame in frames if frame]
    spots.sort(key=lambda spot: (spot[0].rank not in culprits, not phrases.is_users(spot[1])))
    merged: dict[tuple[Place, bool], list[int]] = defaultdict(list)
    of_mains: dict[Frame, Place] = {}
    for actor, frame in spots:
        place = of_mains.get(frame) if actor.leads_rank else None
        place = place or structs.replace(phrases.place(actor, frame), rank=None)
        if actor.leads_rank:
            of_mains[frame] = place
        ranks = merged[place, actor.rank in culprits]
        ranks += [] if actor.rank is None else [actor.rank]
    places = [
        structs.replace(place, rank=min(ranks, default=None), ranks=tuple(sorted(set(ranks))))
        for (place, _), ranks in merged.items()
    ]
    return tuple(places[:_MOST_PLACES])
