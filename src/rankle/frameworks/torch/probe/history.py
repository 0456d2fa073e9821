"""A rank's history, and its new calls as they come, from the recorders in its memory."""

import contextlib
import heapq
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from rankle.collect.linux.memory import Unreadable
from rankle.collect.process.probe import NewCalls
from rankle.collect.process.source import with_source
from rankle.collect.process.target import Target
from rankle.frameworks.torch import entries as recorded
from rankle.frameworks.torch.entries import Entry, MembersOf
from rankle.frameworks.torch.probe.recorder import Recorder, Stored, UnknownRecorder
from rankle.knowledge import catalog
from rankle.model.snapshot import Collective, History
from rankle.model.threads import Frame

_PAUSES_KEPT = 4
_MOST_STACKS = 1024
_WITH_STACKS = 32
"""So many of a device's oldest unfinished calls, and of its latest, are given their frames."""


class HistoryReader:
    def __init__(self) -> None:
        self._read: dict[int, int] = {}
        self._stacks: dict[bytes, tuple[Frame, ...]] = {}

    def history(
        self,
        target: Target,
        recorders: Sequence[Recorder],
        members_of: MembersOf,
        tids: Mapping[int | None, int],
    ) -> History:
        """`tids` is by pthread_t. Raises `UnknownRecorder`."""
        calls: list[Collective] = []
        times: list[float] = []
        wrapped = False
        for recorder in recorders:
            held = recorder.held()
            times += (each.created for each in held)
            is_cut = recorder.issued > len(held) or recorder.has_forgotten
            wrapped |= is_cut
            if held:
                calls += self._calls(target, recorder, held, members_of, tids, is_cut=is_cut)
        times.sort()
        pauses = (later - earlier for earlier, later in itertools.pairwise(times))
        return History(
            calls=tuple(sorted(calls, key=lambda call: call.issued_at or 0)),
            issued=sum(recorder.issued for recorder in recorders),
            wrapped=wrapped,
            pauses=tuple(heapq.nlargest(_PAUSES_KEPT, pauses)),
            quiet_for=max(0.0, time.time() - times[-1]) if times else None,
        )

    def _calls(
        self,
        target: Target,
        recorder: Recorder,
        held: Sequence[Stored],
        members_of: MembersOf,
        tids: Mapping[int | None, int],
        *,
        is_cut: bool,
    ) -> Iterator[Collective]:
        entries = _entries(held)
        # A few may be overwritten while they are read.
        if 2 * len(entries) < len(held):
            raise UnknownRecorder
        is_cut |= len(entries) < len(held)
        entries = recorded.fold_batches(entries, wrapped=is_cut)
        recorded.relate_exchanges(entries, lambda each: self._stack(target, each), wrapped=is_cut)
        kept = recorded.worth_keeping(entries, recorded.KEPT, lambda each: each.thread)
        queued = [entry for entry in kept if catalog.is_on_device(entry.backend)]
        unfinished = [entry for entry in queued if not entry.finished]
        placed = {id(entry) for entry in (*unfinished[:_WITH_STACKS], *queued[-_WITH_STACKS:])}
        started = recorder.last_started(held[0].shape) if unfinished else {}
        for entry in kept:
            stored = entry.source
            with contextlib.suppress(Unreadable):
                call = stored.call(entry, members_of, thread=tids.get(stored.thread))
                if id(entry) in placed:
                    stack = with_source(target.pid, self._stack(target, stored))
                    call = replace(call, place=catalog.own_frame(stack))
                    call = call if call.finished else replace(call, stack=stack)
                if not (call.finished or call.point_to_point):
                    call = replace(call, started=started.get(stored.instance) == call.sequence)
                yield call

    def new_calls(self, target: Target, recorders: Sequence[Recorder], most: int) -> NewCalls:
        calls, has_skipped = [], False
        for recorder in recorders:
            since = self._read.get(recorder.address, 0)
            was_reset = recorder.issued < since
            try:
                held = recorder.held(0 if was_reset else since, most)
                entries = [each.entry() for each in held]
                calls += [
                    (each.source.instance, each.source.call(each, _nobody, place=place))
                    for each in filter(_stands_alone, entries)
                    for place in [catalog.own_frame(self._stack(target, each.source))]
                ]
            except (Unreadable, UnknownRecorder):
                continue  # They are read again next time.
            self._read[recorder.address] = recorder.issued
            has_skipped |= was_reset or recorder.issued - since > len(held)
        return NewCalls(calls, has_skipped)

    def _stack(self, target: Target, stored: Stored) -> tuple[Frame, ...]:
        frames = stored.frames()
        # The padding after each instruction holds whatever was there before.
        key = b"".join(frames[at : at + 12] for at in range(0, len(frames), 16))
        if key not in self._stacks and target.interpreter:
            if len(self._stacks) > _MOST_STACKS:
                self._stacks.clear()
            self._stacks[key] = target.interpreter.recorded_frames(frames)
        return self._stacks.get(key, ())


def _entries(held: Sequence[Stored]) -> list[Entry[Stored]]:
    entries = []
    for stored in held:
        try:
            entries.append(stored.entry())
        except Unreadable:
            continue
    return entries


def _nobody(group: str) -> tuple[int, ...]:
    return ()


def _stands_alone(entry: Entry[Stored]) -> bool:
    """The entries of a batch share a number, and the last may repeat an earlier collective's."""
    has_events = catalog.is_on_device(entry.backend) and not entry.is_hooked
    is_part = has_events and not (entry.finished or entry.source.has_event)
    return not is_part and entry.operation != "coalesced"
