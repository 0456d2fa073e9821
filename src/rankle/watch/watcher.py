"""The watcher of `rankle run`: reports what the monitor sees, and ends a job that is stuck."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rankle.analysis.failures import BARE_STATUS
from rankle.collect import procfs
from rankle.model.report import Verdict
from rankle.model.snapshot import FORMAT_VERSION, Gap, Snapshot
from rankle.output import complain, show
from rankle.watch.ending import end_descendants
from rankle.watch.hangs import Patience, Sighting, identity
from rankle.watch.incidents import keep_incident
from rankle.watch.messages import NO_LIBRARY, Listener, preload_library
from rankle.watch.monitor import Monitor, sighting_of
from rankle.watch.options import ENDED_BY_RANKLE, SNAPSHOT_TAKEN, STOPPING_SIGNALS, Options
from rankle.watch.relay import Channel

if TYPE_CHECKING:
    from rankle.watch.race_log import RaceLog

_MOST_FAULTS = 20
_SHUTDOWN_SECONDS = 90.0
_STRAGGLER_SECONDS = 2.0


class Watcher:
    def __init__(
        self,
        job: int,
        options: Options,
        listener: Listener,
        channels: Sequence[Channel],
        news: int,
        races: "RaceLog | None" = None,
    ) -> None:
        self._job, self._options, self._channels, self._news = job, options, channels, news
        self._races = races
        on_end = races.note_rank if races else None
        self._monitor = Monitor(os.getpid(), listener, Patience(options.timeout), on_end=on_end)
        self._reported: dict[Hashable, tuple[Sighting, str]] = {}
        self._interrupted_until = 0.0
        self._notes: list[str] = []

    def run(self, requests: int) -> None:
        if self._options.preload and not preload_library():
            complain(f"{NO_LIBRARY.why}; {NO_LIBRARY.help}")
        inputs, faults = [requests], 0
        while (status := self._job_status()) is None:
            try:
                if self._monitor.wait(inputs):
                    signals = os.read(requests, 64)
                    inputs = inputs if signals else []
                    self._on_signals(signals)
                for sighting in self._monitor.sightings():
                    if sighting.should_end and not self._options.keep:
                        return self._end_job(sighting)
                    self._report(sighting)
                self._warn()
                if self._races and self._races.first_race_is_in():
                    complain("ThreadSanitizer has found something; it is shown when the job ends")
            except Exception:
                # A process that changes while it is read must not cost the rest of the watch.
                if (faults := faults + 1) > _MOST_FAULTS:
                    raise
        return self._finish(status)

    @property
    def _interrupted(self) -> bool:
        """A job may catch the signal and carry on. What happens much later is its own again."""
        return time.monotonic() < self._interrupted_until

    def _job_status(self) -> int | None:
        """Reaps the orphans that have come to us, but leaves the job for the wrapper."""
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            self._monitor.catch_up()
            if ended.si_pid == self._job:
                return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
            os.waitpid(ended.si_pid, 0)
        return None

    def _on_signals(self, signals: bytes) -> None:
        if signal.SIGTERM in signals:
            sighting = (
                None if self._interrupted else self._monitor.hangs.last_look(time.monotonic())
            )
            if sighting:
                self._report(sighting)
            self._tell(SNAPSHOT_TAKEN)
        while signal.sigtimedwait(STOPPING_SIGNALS, 0):
            pass
        # A failure that came before the signal is still the job's own.
        if signals and not self._monitor.deaths.failed_before(time.time() - 0.5):
            self._interrupted_until = time.monotonic() + _SHUTDOWN_SECONDS

    def _tell(self, news: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(self._news, news)

    def _warn(self) -> None:
        while self._monitor.warnings:
            self._notes.append(self._monitor.warnings.pop(0))
            complain(f"warning: {self._notes[-1]}")

    def _end_job(self, sighting: Sighting) -> None:
        """The launcher's last words come first, so that the report is what the log ends with."""
        sighting = self._with_gaps(sighting)
        kept = self._keep(sighting)
        self._tell(ENDED_BY_RANKLE)
        if self._races:
            self._races.note_living_ranks(self._monitor.tracker)
        end_descendants(os.getpid())
        whole = self._with_races(sighting)
        self._show(sighting, f"the job was stuck, and has been ended; {kept}")
        self._options.outputs.write_files(whole.snapshot, whole.report)

    def _with_races(self, outcome: Sighting) -> Sighting:
        """Shows what the sanitizer found, and adds that to how the job ended."""
        if self._races is None:
            return outcome
        # Helpers such as multiprocessing's resource tracker leave just after the job.
        tracker, give_up = self._monitor.tracker, time.monotonic() + _STRAGGLER_SECONDS
        while tracker.alive and time.monotonic() < give_up:
            time.sleep(0.02)
            self._monitor.catch_up()
        self._races.note_living_ranks(tracker)
        reports = self._races.collect()
        self._races.sanitizer.close(in_use=bool(tracker.alive))
        races = sighting_of(reports.added_to(Snapshot(FORMAT_VERSION, taken_at=time.time())))
        if races.report.findings:
            self._show(races, self._keep(races, {"sanitizer.log": reports.text.encode()}))
        else:
            for gap in reports.gaps:
                complain(f"not checked: {gap.what}: {gap.why}; {gap.help}")
            for note in races.report.notes:
                complain(note)
        # A race says more than an exit status, which the sanitizer may itself have set.
        says_little = all(finding.code in BARE_STATUS for finding in outcome.report.findings)
        whole = sighting_of(reports.added_to(outcome.snapshot))
        whole = races if races.report.findings and says_little else whole
        notes = (*whole.report.notes, *self._races.sanitizer.notes)
        return Sighting(whole.snapshot, replace(whole.report, notes=notes))

    def _report(self, sighting: Sighting) -> None:
        key = identity(sighting.report)
        if key in self._reported or (
            self._interrupted and sighting.report.verdict is Verdict.FAILURE
        ):
            return
        sighting = self._with_gaps(sighting)
        kept = self._keep(sighting)
        self._reported[key] = sighting, kept
        running = not self._job_has_exited()
        self._show(
            sighting, f"the job (process {self._job}) is left running; {kept}" if running else kept
        )
        if running and not self._options.outputs.takes_stdout:
            self._options.outputs.write_files(sighting.snapshot, sighting.report)

    def _job_has_exited(self) -> bool:
        return procfs.stat(self._job).exited

    def _with_gaps(self, sighting: Sighting) -> Sighting:
        if self._options.preload and preload_library():
            return sighting
        if sighting.report.verdict is not Verdict.FAILURE:
            return sighting
        gap = NO_LIBRARY
        if not self._options.preload:
            gap = Gap(NO_LIBRARY.what, "--no-preload was given", "run without it")
        return sighting_of(replace(sighting.snapshot, gaps=(*sighting.snapshot.gaps, gap)))

    def _keep(self, sighting: Sighting, more_files: Mapping[str, bytes] | None = None) -> str:
        def tail() -> bytes:
            return b"".join(channel.tail() for channel in self._channels)

        folder = self._options.folder
        return keep_incident(folder, sighting.snapshot, sighting.report, tail, more_files)

    def _show(self, sighting: Sighting, last_line: str) -> None:
        give_up = time.monotonic() + 2
        time.sleep(0.02)  # For a relay to take in what is still in its pipe.
        while any(channel.busy for channel in self._channels) and time.monotonic() < give_up:
            time.sleep(0.01)
        show(sighting.report, sys.stderr, stacks=self._options.outputs.stacks, apart=True)
        complain(last_line)

    def _finish(self, status: int) -> None:
        self._monitor.catch_up()
        self._warn()
        # A signal to the whole group may end the job before the wrapper has told us of it.
        told = signal.sigpending() & STOPPING_SIGNALS | {-status} & {signal.SIGINT, signal.SIGPIPE}
        self._on_signals(bytes(told))
        earlier = len(self._reported)
        failure = self._monitor.deaths.final(status)
        outcome = sighting_of(
            replace(
                Snapshot(FORMAT_VERSION) if self._interrupted or not failure else failure,
                job_status=status,
                interrupted=self._interrupted,
                taken_at=time.time(),
            )
        )
        findings = outcome.report.findings
        # A command that merely exits with a status has said all there is to say.
        if findings and (findings[0].code not in BARE_STATUS or findings[0].waiting_ranks):
            self._report(outcome)
        for mismatch in self._monitor.comparer.mismatches(final=True):
            self._report(sighting_of(mismatch))
        if status == 0:
            outcome = sighting_of(Snapshot(FORMAT_VERSION, job_status=0, taken_at=time.time()))
        self._write_outcome(outcome, status, repeat=len(self._reported) == earlier)

    def _write_outcome(self, outcome: Sighting, status: int, *, repeat: bool) -> None:
        """A stall that passed, or a failure that a restart mended, is only a note in the end."""
        incidents = list(self._reported.values())
        lasting = [each for each in incidents if self._explains_the_end(each[0], outcome, status)]
        if lasting:
            outcome, kept = lasting[-1]
            if repeat and not self._interrupted:
                complain(
                    f"earlier: {outcome.report.verdict.value}: {outcome.report.summary}; {kept}"
                )
        earlier = [
            f"earlier: {each.report.verdict.value}: {each.report.summary}; {kept}"
            for each, kept in incidents
            if each is not outcome
        ]
        outcome = self._with_races(outcome)
        notes = tuple(dict.fromkeys([*outcome.report.notes, *self._notes, *earlier]))
        self._options.outputs.write_files(outcome.snapshot, replace(outcome.report, notes=notes))

    def _explains_the_end(self, incident: Sighting, outcome: Sighting, status: int) -> bool:
        if incident.report.verdict is Verdict.FAILURE:
            mended = not status and incident.snapshot.has_endings and self._monitor.deaths.mended
            return not mended
        never_ends = any(finding.permanent for finding in incident.report.findings)
        timed_out = any(finding.code == "timed-out" for finding in outcome.report.findings)
        return bool(status) and (never_ends or timed_out or self._interrupted)
