"""A search from start to end: what is supported, then random programs, each failure reduced."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rankle.fuzz import reproducers
from rankle.fuzz.adapter import Backend
from rankle.fuzz.failures import Failure
from rankle.fuzz.generator import Generator, Pattern, is_legal
from rankle.fuzz.programs import Program, in_turn
from rankle.fuzz.ranks import Order, Ranks, order_for
from rankle.fuzz.reproducers import Found
from rankle.fuzz.shrinking import REPEATS, Shrinker
from rankle.model.errors import RankleError
from rankle.output import StatusLine
from rankle.watch.incidents import Keeping
from rankle.watch.process.guard import OutOfTime, Stop

_SHRINKING_SHARE = 0.7
"""Of the time that is left. The rest is for running the script."""
_SHRINKING_PATIENCE = 1.5
_STATUS_EVERY = 100
_SEARCHING_SHARE, _LONGEST_DELAY = 0.5, 150.0
_HISTORIES = (1, 4, 16, 64)


class Search:
    def __init__(
        self, backend: Backend, seed: int, folder: Path, scratch: Path, stop: Stop
    ) -> None:
        self.backend, self.seed, self.folder, self._stop = backend, seed, folder, stop
        self._generator = Generator(backend, seed)
        self._ranks = Ranks(backend, scratch, stop)
        self._status, self.keeping = StatusLine(), Keeping()
        self._next: Order | None = None
        self._until_failure = False
        self._put_off: list[Found] = []
        self._put_off_until = 0.0
        self.found: dict[str, Found] = {}
        self.skipped: dict[Pattern, str] = {}
        """With the backend's reason."""
        self.programs = self.operations = 0
        self.seconds = 0.0
        """Spent on the programs that passed."""
        self.ended_early: str | None = None

    def run(self, *, until_failure: bool) -> None:
        """Raises `RankleError` if the ranks cannot be started at all."""
        self._until_failure = until_failure
        try:
            self._status.show(f"starting {self.backend.ranks} ranks of {self.backend.name}")
            for operation in self._generator.probes():
                self._try(order_for(Program((operation,)), self.backend), is_probe=True)
                if until_failure and self.found:
                    return
            self._prepare()
            while self._next and not (until_failure and self.found):
                self._try(self._next)
                while self._put_off and (time.monotonic() > self._put_off_until or not self._next):
                    self._reduce(self._put_off.pop(0))
            self.ended_early = None if self._next else "no program was left to try"
        except OutOfTime:
            pass
        except RankleError as error:
            if not (self.programs or self.found):
                raise
            self.ended_early = str(error)
        finally:
            self._status.close()
            self._ranks.end()

    def _prepare(self) -> None:
        program = self._generator.program()
        self._next = order_for(program, self.backend) if program else None

    def _try(self, order: Order, *, is_probe: bool = False) -> None:
        self._ranks.start()
        began = time.monotonic()
        failure = self._ranks.run(order, meanwhile=None if is_probe else self._prepare)
        if failure:
            self._on_failure(order.program, failure, is_probe=is_probe)
            if not is_probe:
                self._prepare()
        elif not is_probe:
            self.programs += 1
            self.operations += len(order.program.operations)
            self.seconds += time.monotonic() - began
            if self.programs % _STATUS_EVERY == 1:
                self._status.show(f"{self.programs} programs; {len(self.found)} distinct failures")

    def _on_failure(self, program: Program, failure: Failure, *, is_probe: bool) -> None:
        # Whatever its words, an error at the simplest use of something says that it is not there.
        if failure.operation and (failure.is_refusal or (is_probe and failure.error)):
            pattern = Pattern(failure.operation.call, failure.operation.traits())
            self.skipped[pattern] = failure.error
            self._generator.avoid([pattern])
            return
        self._ranks.end()
        self._generator.suspect(failure.signature, program)
        if found := self.found.get(failure.signature):
            found.count += 1
            patterns = list(map(Pattern.of, program.operations))
            self._generator.avoid(patterns * (2 if len(patterns) == 1 else 1))
            return
        folder = self.folder / f"failure-{len(self.found) + 1}"
        found = Found(failure, program, folder, self._ranks.output, list(self._ranks.earlier))
        self.found[failure.signature] = found
        if self._until_failure or self._fails(found, program):
            self._reduce(found, [program] * (not self._until_failure))
        else:
            # One that does not come again at once is slow to shrink. The search goes first.
            now = time.monotonic()
            delay = min(_LONGEST_DELAY, (self._stop.deadline - now) * _SEARCHING_SHARE)
            self._put_off_until = self._put_off_until if self._put_off else now + delay
            self._put_off.append(found)

    def _fails(self, found: Found, program: Program) -> bool:
        """On fresh ranks, as a script will be. That costs a restart, so it is checked last."""

        def fails_now(tried: Program) -> bool:
            failure = self._ranks.run(order_for(tried, self.backend), _SHRINKING_PATIENCE)
            return failure is not None and failure.signature == found.failure.signature

        self._status.show(f"shrinking {found.folder.name}: {len(program.operations)} left")
        if not fails_now(program):
            return False
        were_fresh = not self._ranks.earlier
        self._ranks.end()
        return were_fresh or fails_now(program) or fails_now(replace(program, repeats=REPEATS))

    def _reduce(self, found: Found, confirmed: Sequence[Program] = ()) -> None:
        fails, shrinker = partial(self._fails, found), None
        deadline, now = self._stop.deadline, time.monotonic()
        self._stop.deadline = now + (deadline - now) * _SHRINKING_SHARE / (1 + len(self._put_off))
        try:
            with contextlib.suppress(OutOfTime):
                candidates = filter(fails, _with_history(found.program, found.earlier))
                if failing := next(iter(confirmed or candidates), None):
                    shrinker = Shrinker(failing, fails, partial(is_legal, backend=self.backend))
                    shrinker.shrink()
                    found.is_reduced = True
        finally:
            found.program = shrinker.best if shrinker else found.program
            self._stop.deadline = deadline
        self._ranks.end()
        self._status.show(f"running the reproducer of {found.folder.name}")
        with self.keeping:
            reproducers.measure(found, self.backend, self._ranks.start_seconds, self._stop)
        # Banning a call for what it does only in a loop would hide its other faults.
        patterns = list(map(Pattern.of, found.program.operations))
        self._generator.avoid(patterns * (2 if found.is_elusive else 1))
        if found.is_reduced:
            self._generator.suspect(found.failure.signature, found.program)


def _with_history(program: Program, earlier: Sequence[Program]) -> Iterator[Program]:
    """A failure may need several tries, or what earlier programs left in a backend's caches."""
    yield program
    yield replace(program, repeats=REPEATS)
    for count in _HISTORIES:
        yield in_turn([*earlier[-count:], program])
        if count >= len(earlier):
            return
