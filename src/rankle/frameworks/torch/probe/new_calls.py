"""Reads a rank's collectives as they are recorded."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from rankle.collect.linux.memory import Unreadable
from rankle.collect.process.probe import NewCalls
from rankle.collect.process.target import Target
from rankle.frameworks.torch.probe import recorder
from rankle.knowledge import catalog
from rankle.model.threads import Frame

_MOST_PLACES = 1024


class CallReader:
    def __init__(self) -> None:
        self._read: dict[int, int] = defaultdict(int)
        self._places: dict[bytes, Frame | None] = {}

    def read(self, target: Target, recorders: Sequence[int], most: int) -> NewCalls:
        calls, has_skipped = [], False
        for pointer in recorders:
            try:
                since = self._read[pointer]
                self._read[pointer], latest = recorder.read_latest(
                    target.memory.fresh(), pointer, since, most
                )
            except (Unreadable, recorder.UnknownRecorder):
                continue  # They are read again next time.
            has_skipped |= self._read[pointer] - since > len(latest)
            calls += [
                (each.instance, replace(each.call, place=self._place(target, each.frames)))
                for each in latest
            ]
        return NewCalls(calls, has_skipped)

    def _place(self, target: Target, frames: bytes) -> Frame | None:
        # The padding after each instruction holds whatever was there before.
        key = b"".join(frames[at : at + 12] for at in range(0, len(frames), 16))
        if key not in self._places and target.interpreter:
            if len(self._places) > _MOST_PLACES:
                self._places.clear()
            self._places[key] = catalog.own_frame(target.interpreter.recorded_frames(frames))
        return self._places.get(key)
