"""Words for calls that a log shows to differ. Its ranks may be numbered within a group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rankle.analysis.findings.codes import Code
from rankle.analysis.operations.matcher import Aspect, Mismatch, Side
from rankle.analysis.rules.divergence import minority
from rankle.analysis.rules.mismatches import CODES
from rankle.model.wording import listed, name_ranks, ranks_do

_SAME_EVERYWHERE = (
    "enter each collective on every rank and in the same order, or agree on the condition first; "
    "look for a rank test, an early return, a save, or a loop that ranks run unequal times"
)
_SAME_INPUT = (
    "pass the same {} on every rank; if ranks can take different branches of the model, run every "
    "branch on all of them, with dummy input if need be"
)
_ADVICE = {
    Aspect.OPERATION: _SAME_EVERYWHERE,
    Aspect.SEQUENCE: _SAME_EVERYWHERE,
    Aspect.SHAPE: _SAME_INPUT.format("shapes"),
    Aspect.SIZE: _SAME_INPUT.format("sizes"),
    Aspect.DTYPE: _SAME_INPUT.format("dtype"),
    Aspect.ROOT: "name the same root on every rank",
}


@dataclass(frozen=True)
class Disagreement:
    code: Code
    headline: str
    help: str
    caveat: str
    culprits: Sequence[int] = ()
    everyone: Sequence[int] = ()


def value_of(mismatch: Mismatch, side: Side) -> object:
    is_named = mismatch.aspect is Aspect.OPERATION
    return side.operation.name if is_named else mismatch.aspect.of(side.operation)


def disagreement(mismatch: Mismatch, world: Mapping[int, int]) -> Disagreement:
    """`world` gives the members' global ranks."""
    aspect = mismatch.aspect
    is_global = all(member in world for side in mismatch.sides for member in side.ranks)
    sides = {
        value_of(mismatch, side): [world[member] if is_global else member for member in side.ranks]
        for side in mismatch.by_size
    }
    if aspect is Aspect.OPERATION:
        headline = listed([ranks_do(ranks, f"is in {name}") for name, ranks in sides.items()])
        headline = f"ranks called different collectives: {headline}"
    else:
        name = next((s.operation.name for s in mismatch.sides if s.operation.name), "a collective")
        what = "sequence number" if aspect is Aspect.SEQUENCE else aspect.value
        values = listed([f"{value} on {name_ranks(ranks)}" for value, ranks in sides.items()])
        headline = f"ranks called {name} with different {what}s: {values}"
    if not is_global:
        caveat = "these are ranks within a group, and the log does not give their global ranks"
        headline += " (numbered within their group)"
        return Disagreement(CODES[aspect], headline, _ADVICE[aspect], caveat)
    everyone = [rank for ranks in sides.values() for rank in ranks]
    culprits = minority(sides.values())
    tie = "no side has a majority here, so either may be the wrong one"
    caveat = tie if len(culprits) == len(everyone) else ""
    return Disagreement(CODES[aspect], headline, _ADVICE[aspect], caveat, culprits, everyone)
