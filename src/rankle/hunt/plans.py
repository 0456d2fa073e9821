"""What is to be done to one run."""

import random
from collections.abc import Sequence

from msgspec.structs import replace

from rankle.model.record import Record

LONGEST_PAUSE = 1.0
"""Far less than the quiet after which a job is looked at as hung."""
MOST_SITES = 4096


class Pause(Record, frozen=True):
    site: int
    seconds: float
    """The longest. Each pause takes between half of this and all of it."""
    most: int = 1
    chance: float = 1.0
    half: int = 0
    """Picks the half of the threads that pause, or with 0 all."""
    skip: int = 0
    """So many visits pass first."""

    def more_often(self, gain: float) -> "Pause":
        return replace(self, most=round(self.most * gain), chance=min(1.0, self.chance * gain))


class Starvation(Record, frozen=True):
    """Half of the threads, or of the ranks, stop at the first site that they meet in a spell."""

    start: float
    seconds: float
    half: int
    whole_ranks: bool = False


class Plan(Record, frozen=True):
    seed: int
    pauses: tuple[Pause, ...] = ()
    starvation: Starvation | None = None
    switch_interval: float = 0.0
    """Python's. 0 leaves it as it is."""

    @property
    def seconds(self) -> float:
        """The most that it can add to a run."""
        spell = self.starvation.seconds if self.starvation else 0.0
        return spell + sum(pause.seconds * pause.most for pause in self.pauses)

    @property
    def is_sound(self) -> bool:
        """A plan from a file may hold anything."""
        spell = self.starvation or Starvation(0, 0, 0)
        words = [self.seed, spell.half, *(n for p in self.pauses for n in (p.most, p.half, p.skip))]
        shares = [spell.seconds, self.switch_interval, *(p.seconds for p in self.pauses)]
        return (
            all(0 <= word < 1 << 32 for word in words)
            and all(0 <= seconds <= LONGEST_PAUSE for seconds in shares)
            and all(0 <= p.chance <= 1 and 0 < p.site < 1 << 64 for p in self.pauses)
            and spell.start >= 0
            and len(self.pauses) <= MOST_SITES
        )

    def reseeded(self, chance: random.Random) -> "Plan":
        return replace(self, seed=new_seed(chance))

    def narrowed_to(self, kept: Sequence[Pause], chance: random.Random) -> "Plan":
        """The time that the other sites had goes to these: to longer pauses, or to more."""
        gain = min(4.0, len(self.pauses) / len(kept))
        pauses = tuple(_strengthened(pause, gain, chance) for pause in kept)
        return Plan(new_seed(chance), pauses, None, self.switch_interval)


def _strengthened(pause: Pause, gain: float, chance: random.Random) -> Pause:
    if pause.chance < 1 and chance.random() < 0.6:
        return pause.more_often(gain)
    return replace(pause, seconds=min(LONGEST_PAUSE, pause.seconds * gain))


def new_seed(chance: random.Random) -> int:
    return chance.randrange(1, 1 << 31)
