"""Errors whose words say more than that the program raised: whose fault it is, and what to do."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache

from rankle.knowledge import plugins
from rankle.model.report import Action, Blame

LONGEST = 1500
"""So much of an error's message is kept. An allocator's lists every process on the device."""


@dataclass(frozen=True)
class Meaning:
    phrase: str
    """What follows the name of whoever met the error: 'has run out of GPU memory'."""
    blame: Blame
    help: str
    action: Action | None = None
    """If it is not the usual one for that blame."""
    facts: Sequence[str] = ()
    devices: Sequence[str] = ()


@dataclass(frozen=True)
class KnownError:
    """A framework's `errors` part lists these as `ERRORS`. The first that matches wins."""

    name: str
    triggers: tuple[str, ...]
    """Literal text in lower case. One of them is in each such error."""
    meaning: Meaning | Callable[[str, Collection[int]], Meaning]
    """A function is given the words, the traceback's files below them, and the job's pids."""
    pattern: str = ""
    """What else the words must hold."""
    is_kill: bool = False
    """It may only say that something else has killed a process."""

    def is_in(self, words: str) -> bool:
        lowered = words.lower()
        if not any(trigger in lowered for trigger in self.triggers):
            return False
        return re.search(self.pattern, words, re.IGNORECASE) is not None

    def read(self, words: str, pids: Collection[int] = ()) -> Meaning:
        return self.meaning if isinstance(self.meaning, Meaning) else self.meaning(words, pids)

    @property
    def is_hardware(self) -> bool:
        return isinstance(self.meaning, Meaning) and self.meaning.blame is Blame.HARDWARE


@cache
def every() -> list[KnownError]:
    found = []
    for name, errors in plugins.hooks("errors", "ERRORS"):
        with plugins.guarded(name):
            found += [KnownError(**vars(each)) for each in errors]
    return found


def error_in(words: str) -> KnownError | None:
    return next((each for each in every() if each.is_in(words)), None)
