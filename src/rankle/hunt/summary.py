"""The report of a hunt."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import asdict

from rankle.hunt.options import HuntOptions
from rankle.hunt.state import Group, State, replay_file
from rankle.hunt.trials import Trials
from rankle.model.report import SCHEMA_VERSION, Verdict
from rankle.model.searches import HuntFinding, HuntReport
from rankle.model.snapshot import Gap
from rankle.model.wording import name_rate, percent


def summarise(
    state: State, folder: Path, trials: Trials, options: HuntOptions, *, interrupted: bool
) -> HuntReport:
    groups = state.commonest()
    tally, passed = state.disturbed, state.disturbed.runs - state.disturbed.failures
    gaps = [*(groups[0].gaps if groups else ()), *_gaps(state, trials, options)]
    verdict, summary = _verdict(state, groups, is_blind=bool(gaps))
    return HuntReport(
        schema=SCHEMA_VERSION,
        verdict=verdict,
        summary=summary,
        findings=tuple(_finding(group, state, folder, options) for group in groups),
        gaps=tuple(gaps),
        notes=(*_notes(state, folder, options, interrupted=interrupted), *trials.notes),
        runs=tally.runs,
        failures=tally.failures,
        rate=tally.rate,
        baseline=state.baseline.rate,
        folder=str(folder),
        seconds_to_first_failure=state.first_failure_at,
        passing_run_seconds=state.passing_seconds / passed if passed else None,
    )


def _always_fails(state: State) -> bool:
    return state.baseline.failures == state.baseline.runs > 1


def _verdict(state: State, groups: list[Group], *, is_blind: bool) -> tuple[Verdict, str]:
    if groups:
        always = "the command fails every time, even undisturbed: " * _always_fails(state)
        return groups[0].verdict, always + groups[0].finding.headline
    runs = state.disturbed.runs
    if not runs:
        return Verdict.INCONCLUSIVE, "no disturbed run had time to finish"
    if is_blind:
        return Verdict.INCONCLUSIVE, f"{runs} runs passed, but none of them could be disturbed"
    bound = percent(state.disturbed.rate.high)
    return Verdict.HEALTHY, (
        f"no failure in {runs} disturbed run{'s' * (runs > 1)}, which rules out a rate above "
        f"{bound} under such disturbance (95% confidence)"
    )


def _gaps(state: State, trials: Trials, options: HuntOptions) -> Iterator[Gap]:
    if not state.disturbed.runs and not state.groups:
        yield Gap("the hunt", "it ended before its first disturbed run", "give it more time")
    elif state.disturbed.runs and not state.paused_runs:
        if not trials.library_was_loaded and not state.search.sites:
            why = "no process loaded Rankle's library, as happens with a static executable"
            yield Gap("the schedule", why, "link it dynamically, and have it keep LD_PRELOAD")
        elif options.replay:
            why = "none of the seed's sites was met, as happens once the code there has changed"
            yield Gap("the schedule", why, "start a new hunt")


def _notes(state: State, folder: Path, options: HuntOptions, *, interrupted: bool) -> Iterator[str]:
    if _always_fails(state):
        yield f"all {state.baseline.runs} undisturbed runs failed, so there is nothing rare to hunt"
        return
    if state.disturbed.failures:
        yield f"disturbed: {name_rate(state.disturbed.rate)}"
    if options.baseline or state.baseline.failures:
        yield f"undisturbed: {name_rate(state.baseline.rate)}"
    if state.disturbed.runs and not state.paused_runs and not options.replay:
        yield "no thread was ever paused: the job met no lock, thread, socket or Python line"
    commonest = next(iter(state.commonest()), None)
    is_wanted = options.narrow and not options.replay and not interrupted
    if is_wanted and commonest and commonest.count and not commonest.window:
        yield "no window yet: no few pauses brought the failure again, and more runs may find them"
    stopped = "stopped early; " * interrupted
    yield f"{stopped}to go on: rankle hunt --resume {shlex.quote(str(folder))}{_flags(options)}"


def _flags(options: HuntOptions) -> str:
    runtime = options.sanitizer_runtime
    named = f" --sanitizer-runtime {shlex.quote(runtime)}" if runtime else ""
    return " --sanitize thread" * options.sanitize + named


def _finding(group: Group, state: State, folder: Path, options: HuntOptions) -> HuntFinding:
    replay = None
    if group.plan:
        seed = shlex.quote(str(replay_file(folder / group.folder, group.plan)))
        replay = f"rankle hunt --replay {seed} --runs 10{_flags(options)} -- {state.command}"
    return HuntFinding(
        **asdict(group.finding),
        verdict=group.verdict,
        signature=group.signature,
        count=group.count,
        seed=group.plan.seed if group.plan else None,
        replay=replay,
        replay_rate=group.replays.rate if group.replays.runs else None,
        window=group.window,
        folder=str(folder / group.folder),
    )
