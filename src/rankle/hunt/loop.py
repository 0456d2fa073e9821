"""A hunt from start to end: a plain run, the search, the baseline, and the windows."""

import contextlib
import random
import re
import shlex
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rankle.hunt import sites
from rankle.hunt.board import Visit, disturbing_library
from rankle.hunt.narrowing import Narrowing
from rankle.hunt.options import HuntOptions
from rankle.hunt.plans import Plan, new_seed
from rankle.hunt.state import STATE_FORMAT, Group, State, load_replay, load_state, save_replay
from rankle.hunt.summary import summarise
from rankle.hunt.trials import Trial, Trials
from rankle.knowledge import secrets
from rankle.model.errors import RankleError
from rankle.output import Outputs, StatusLine
from rankle.reruns.rates import Tally
from rankle.watch.incidents import Keeping, first_snapshot, new_folder, write_incident
from rankle.watch.process.guard import OutOfTime, Stop, guarded

_ALWAYS = 5
"""So many undisturbed failures in a row, and there is nothing rare to hunt."""
_SEARCH_SHARE = 0.6
_MOST_WINDOWS = 3
_WIDEST_WINDOW = 4
_REPLAYS, _SLOW_REPLAYS, _SLOW_SECONDS = 10, 5, 3.0
_SAVE_SECONDS = 2.0


def hunt(command: Sequence[str], options: HuntOptions, outputs: Outputs) -> int:
    """The exit status. Raises `RankleError`."""
    disturbing_library()
    outputs.check_folders()
    replay = load_replay(Path(options.replay)) if options.replay else None
    masked = secrets.mask_command(command)
    place: contextlib.AbstractContextManager[Path]
    if options.resume:
        state = load_state(resumed := Path(options.resume).absolute())
        place = contextlib.nullcontext(resumed)
        command = _resumed_command(state, command)
    elif command:
        seed = new_seed(random.Random()) if options.seed is None else options.seed
        place, state = new_folder(options.folder, "hunt"), State(STATE_FORMAT, masked, seed)
    else:
        raise RankleError("give the command to hunt in: rankle hunt -- COMMAND")

    def work(stop: Stop) -> int:
        if options.seconds:
            stop.deadline = time.monotonic() + options.seconds
        with tempfile.TemporaryDirectory(prefix="rankle-hunt-") as scratch:
            trials = Trials(command, options, state.search, Path(scratch), stop)
            _Hunt(state, folder, trials, options, replay).run()
        report = summarise(state, folder, trials, options, interrupted=stop.is_asked)
        incidents = (folder / group.folder for group in state.commonest())
        return outputs.deliver(first_snapshot(incidents), report)

    with place as folder:
        return guarded(work)


def _resumed_command(state: State, given: Sequence[str]) -> Sequence[str]:
    if given and not _is_same(shlex.split(state.command), given):
        raise RankleError(f"that hunt was of another command: {state.command}")
    if not given and secrets.MASK in state.command:
        raise RankleError("that hunt's command held a secret, so give it again after --")
    return given or shlex.split(state.command)


def _is_same(saved: Sequence[str], given: Sequence[str]) -> bool:
    """What gets masked depends on the release, and on which secrets are known by then."""
    patterns = (".*".join(map(re.escape, word.split(secrets.MASK))) for word in saved)
    return len(saved) == len(given) and all(map(partial(re.fullmatch, flags=re.S), patterns, given))


class _Hunt:
    def __init__(
        self, state: State, folder: Path, trials: Trials, options: HuntOptions, replay: Plan | None
    ) -> None:
        self._state, self._folder, self._trials = state, folder, trials
        self._options, self._replay = options, replay
        self._chance = random.Random(f"{state.seed}/{state.disturbed.runs}")
        self._began = self._saved_at = time.monotonic()
        self._earlier_seconds = state.seconds
        self._status, self._keeping = StatusLine(), Keeping()

    def run(self) -> None:
        with contextlib.closing(self._status), contextlib.suppress(OutOfTime):
            if self._calibrate():
                self._baseline()
                self._search()
                self._windows()
        self._save()

    def _calibrate(self) -> bool:
        """Learns the sites, and how long a run takes. False if the command never passes."""
        search = self._state.search
        for _ in range(_ALWAYS):
            if search.plain_seconds:
                break
            self._status.show("running it undisturbed")
            # Merely noting the sites shifts the timing a little, so a failure is checked without.
            trial = self._undisturbed(None if self._state.baseline.runs else Plan(0))
            search.learn(trial.visits)
            search.plain_seconds = 0.0 if trial.signature else trial.seconds
        return bool(search.plain_seconds)

    def _baseline(self) -> None:
        while (baseline := self._state.baseline).runs < self._options.baseline:
            self._status.show(f"baseline: {baseline.failures} of {baseline.runs} runs failed")
            self._undisturbed(None)

    def _undisturbed(self, plan: Plan | None) -> Trial:
        trial = self._trials.run(plan)
        self._state.baseline.add(failed=trial.signature is not None)
        if trial.signature:
            self._group_of(trial)
        return trial

    def _search(self) -> None:
        state, options, tally = self._state, self._options, self._state.disturbed
        last = options.most_runs and tally.runs + options.most_runs
        while tally.runs != last and not self._should_narrow_now():
            of = f" of {last}" if last else ""
            kinds = f", in {len(state.groups)} ways" if len(state.groups) > 1 else ""
            self._status.show(f"run {tally.runs + 1}{of}: {tally.failures} failed{kinds}")
            if self._disturbed() and options.until_failure:
                return
            if time.monotonic() > self._saved_at + _SAVE_SECONDS:
                self._save()

    def _should_narrow_now(self) -> bool:
        limit = self._options.seconds
        is_late = limit is not None and time.monotonic() - self._began > limit * _SEARCH_SHARE
        return is_late and not self._options.runs and bool(self._without_window())

    def _disturbed(self) -> bool:
        state, search = self._state, self._state.search
        if self._replay:
            plan, lead = self._replay, None
            plan = plan.reseeded(self._chance) if state.disturbed.runs else plan
        else:
            plan, lead = search.choose(state.disturbed.runs, self._chance)
        trial = self._trials.run(plan)
        search.learn(trial.visits)
        group = self._group_of(trial) if trial.signature else None
        search.note(plan, lead, trial.visits, group.signature if group else None)
        state.disturbed.add(failed=group is not None)
        state.paused_runs += any(visit.pauses for visit in trial.visits)
        if group is None:
            state.passing_seconds += trial.seconds
            # A first run is often slow, with nothing cached.
            search.plain_seconds = min(search.plain_seconds, trial.seconds)
            return False
        state.first_failure_at = state.first_failure_at or self._elapsed()
        group.count += 1
        group.plan = group.plan or plan
        return True

    def _group_of(self, trial: Trial) -> Group:
        groups, report = self._state.groups, trial.outcome.report
        for group in groups:
            if group.takes(trial.signature):
                return group
        assert trial.signature
        name = f"failure-{len(groups) + 1}"
        with self._keeping:
            write_incident(self._folder / name, trial.outcome.snapshot, report, trial.output)
        groups.append(Group(trial.signature, report.verdict, report.findings[0], report.gaps, name))
        return groups[-1]

    def _without_window(self) -> list[Group]:
        wanted = self._options.narrow and not self._replay
        common = self._state.commonest()[:_MOST_WINDOWS]
        return [group for group in common if wanted and group.count and not group.window]

    def _windows(self) -> None:
        self._save()
        for group in self._without_window():
            if lead := self._state.search.best_lead(group.signature):
                self._narrow(group, lead.plan)

    def _narrow(self, group: Group, plan: Plan) -> None:
        slowest = 0.0

        def attempt(plan: Plan) -> Sequence[Visit] | None:
            nonlocal slowest
            self._status.show(f"narrowing {group.folder}: trying {len(plan.pauses)} sites")
            trial = self._trials.run(plan)
            slowest = max(slowest, trial.seconds)
            return trial.visits if group.takes(trial.signature) else None

        narrowing = Narrowing(attempt, self._chance)
        try:
            narrowing.narrow(plan)
        finally:
            if (best := narrowing.best) and len(best.plan.pauses) <= _WIDEST_WINDOW:
                paused = [visit for visit in best.visits if visit.pauses]
                group.window = tuple(map(sites.window_site, paused))
                group.plan, group.replays = best.plan, Tally()
        if group.window and group.plan:
            for _ in range(_SLOW_REPLAYS if slowest > _SLOW_SECONDS else _REPLAYS):
                group.replays.add(failed=attempt(group.plan.reseeded(self._chance)) is not None)

    def _elapsed(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._began

    def _save(self) -> None:
        self._state.seconds, self._saved_at = self._elapsed(), time.monotonic()
        for group in self._state.groups:
            if not group.window and (lead := self._state.search.best_lead(group.signature)):
                group.plan, group.replays = lead.plan, Tally(lead.runs, lead.failures)
            if group.plan:
                with self._keeping:
                    save_replay(group.plan, self._folder / group.folder)
        with self._keeping:
            secrets.without_known(self._state).save(self._folder)
