"""Ranks that made different calls where they had to make the same one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rankle.analysis.rules.divergence import minority
from rankle.model.wording import listed, name_ranks, ranks_do

_SAME_EVERYWHERE = (
    "enter each collective on every rank and in the same order, or agree on the condition first; "
    "look for a rank test, an early return, a save, or a loop that ranks run unequal times"
)
_SAME_INPUT = (
    "pass the same {} on every rank; if ranks can take different branches of the model, run every "
    "branch on all of them, with dummy input if need be"
)
_ASPECTS = {
    "operation": ("collective-mismatch", _SAME_EVERYWHERE),
    "sequence": ("collective-mismatch", _SAME_EVERYWHERE),
    "shape": ("size-mismatch", _SAME_INPUT.format("shapes")),
    "size": ("size-mismatch", _SAME_INPUT.format("sizes")),
    "dtype": ("dtype-mismatch", _SAME_INPUT.format("dtype")),
    "root": ("root-mismatch", "name the same root on every rank"),
}


@dataclass(frozen=True)
class Disagreement:
    aspect: str
    operation: str
    camps: Mapping[str, Sequence[int]]
    """Ranks within the group, by the value that they gave."""

    @property
    def code(self) -> str:
        return _ASPECTS[self.aspect][0]

    @property
    def help(self) -> str:
        return _ASPECTS[self.aspect][1]

    def judge(self, world: Mapping[int, int]) -> tuple[str, list[int], list[int], str]:
        """The headline, the culprits, everyone, and a caveat. `world` gives global ranks."""
        is_global = all(member in world for camp in self.camps.values() for member in camp)
        camps = {
            value: [world[member] if is_global else member for member in camp]
            for value, camp in sorted(self.camps.items(), key=lambda each: len(each[1]))
        }
        if self.aspect == "operation":
            headline = listed([ranks_do(ranks, f"is in {name}") for name, ranks in camps.items()])
            headline = f"ranks called different collectives: {headline}"
        else:
            what = "sequence number" if self.aspect == "sequence" else self.aspect
            sides = listed([f"{value} on {name_ranks(ranks)}" for value, ranks in camps.items()])
            headline = f"ranks called {self.operation} with different {what}s: {sides}"
        if not is_global:
            caveat = "these are ranks within a group, and the log does not give their global ranks"
            return f"{headline} (numbered within their group)", [], [], caveat
        everyone = [rank for ranks in camps.values() for rank in ranks]
        culprits = minority(list(camps.values()))
        is_tie = len(culprits) == len(everyone)
        caveat = "no side has a majority here, so either may be the wrong one" if is_tie else ""
        return headline, culprits, everyone, caveat


def disagreement(calls: Mapping[int, Mapping[str, str | None]]) -> Disagreement | None:
    """The first aspect in which the members' calls differ. One that is not given is left out."""
    names = (call.get("operation") for call in calls.values())
    operation = next(filter(None, names), "a collective")
    for aspect in _ASPECTS:
        camps: dict[str, list[int]] = defaultdict(list)
        for member, call in sorted(calls.items()):
            if value := call.get(aspect):
                camps[value].append(member)
        if len(camps) > 1:
            return Disagreement(aspect, operation, camps)
    return None
