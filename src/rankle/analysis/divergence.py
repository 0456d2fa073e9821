"""Where in the user's code two ranks parted ways, and what that says."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rankle.analysis import phrases
from rankle.analysis.nodes import Actor
from rankle.knowledge import catalog
from rankle.model.threads import Frame
from rankle.model.wording import ranks_do


@dataclass(frozen=True)
class Fork:
    """The outermost function that two threads share and are at different lines of."""

    mine: Frame
    theirs: Frame

    @property
    def loop_only_mine(self) -> int | None:
        return next((line for line in self.mine.loops if line not in self.theirs.loops), None)

    @property
    def same_branch(self) -> bool:
        return self.mine.guard == self.theirs.guard


def fork_between(one: Actor, other: Actor) -> Fork | None:
    stacks = (reversed(catalog.user_frames(actor.thread.python)) for actor in (one, other))
    for mine, theirs in zip(*stacks, strict=False):
        if (mine.file, mine.function) != (theirs.file, theirs.function):
            return None
        if mine.line != theirs.line:
            return Fork(mine, theirs)
    return None


def branch_facts(ranks: Iterable[int], actor: Actor, other: Actor) -> list[str]:
    fork = fork_between(actor, other)
    if fork is None or fork.same_branch or not fork.mine.guard:
        return []
    return [f"{ranks_do(ranks, 'is')} under `{fork.mine.guard}`, at {phrases.position(fork.mine)}"]


def minority(camps: Sequence[Iterable[int]]) -> list[int]:
    """Everyone outside the largest camp; everyone at all if there is no one largest."""
    sized = sorted((list(camp) for camp in camps), key=len, reverse=True)
    tie = len(sized) > 1 and len(sized[0]) == len(sized[1])
    return sorted(rank for camp in sized[0 if tie else 1 :] for rank in camp)
