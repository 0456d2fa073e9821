"""Follows a sanitized job for the watcher: whose reports are whose, and when there are any."""

import time

from rankle.analysis.diagnose import diagnose
from rankle.collect.tracking import Tracked, Tracker
from rankle.knowledge import plugins
from rankle.model.snapshot import FORMAT_VERSION, Gap, Snapshot
from rankle.watch.sanitize.launch import Reports, Sanitizer

_CHECK_SECONDS = 10.0


class RaceLog:
    def __init__(self, sanitizer: Sanitizer) -> None:
        self.sanitizer = sanitizer
        self._ranks: dict[int, int] = {}
        self._bytes_seen = 0
        self._next_check = time.monotonic() + _CHECK_SECONDS
        self._has_races = False

    def note_rank(self, tracked: Tracked) -> None:
        member = tracked.member
        if member.rank is not None:
            self._ranks[member.pid] = member.rank
        elif member.hint.told and not member.hint.spawned:
            # A brief process may end before it is placed among the others.
            self._ranks.setdefault(member.pid, member.hint.told[1])

    def first_race_is_in(self) -> bool:
        """True once. A long job should not have to end before its user hears of a race."""
        began = time.monotonic()
        if self._has_races or began < self._next_check:
            return False
        if (size := self.sanitizer.bytes_reported()) != self._bytes_seen:
            self._bytes_seen = size
            snapshot = self.collect().added_to(Snapshot(FORMAT_VERSION))
            self._has_races = bool(diagnose(snapshot).findings)
        # However much noise there is, reading it takes a small share of the watcher's time.
        self._next_check = began + max(_CHECK_SECONDS, 20 * (time.monotonic() - began))
        return self._has_races

    def note_living_ranks(self, tracker: Tracker) -> None:
        tracker.place()
        for tracked in tracker.alive.values():
            self.note_rank(tracked)

    def collect(self) -> Reports:
        gaps: list[Gap] = []
        with plugins.guarded("the sanitizer", gaps.append):
            return self.sanitizer.collect(self._ranks)
        return Reports((), tuple(gaps), "")
