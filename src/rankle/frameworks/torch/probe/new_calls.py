"""Reads a rank's collectives as they are recorded."""

from collections import defaultdict

from msgspec.structs import replace

from rankle.collect.linux.memory import Unreadable
from rankle.collect.process.target import Target
from rankle.frameworks.torch.probe import recorder
from rankle.knowledge import catalog
from rankle.model.snapshot import Collective
from rankle.model.threads import Frame

_MOST_PLACES = 1024


class CallReader:
    def __init__(self) -> None:
        self._read: dict[int, int] = defaultdict(int)
        self._instances: dict[tuple[str, str], list[int]] = defaultdict(list)
        self.has_skipped = False
        self._last: dict[tuple[str, str], int] = {}
        self._places: dict[bytes, Frame | None] = {}

    def read(self, target: Target, most: int) -> list[tuple[int, Collective]]:
        """The newest calls not yet read, each with how many groups had its group's name before."""
        found = []
        for pointer in target.recorders:
            try:
                since = self._read[pointer]
                self._read[pointer], latest = recorder.read_latest(
                    target.memory.fresh(), pointer, since, most
                )
            except (Unreadable, recorder.UnknownRecorder):
                continue  # They are read again next time.
            self.has_skipped |= self._read[pointer] - since > len(latest)
            for each in latest:
                instances = self._instances[each.call.backend, each.call.group]
                if each.instance not in instances:
                    instances.append(each.instance)
                call = replace(each.call, place=self._place(target, each.frames))
                self._last[call.backend, call.group] = call.sequence
                found.append((instances.index(each.instance), call))
        return found

    def renewals(self, call: Collective) -> int:
        """How often the call's group was seen to be made again under the same name."""
        return len(self._instances[call.backend, call.group]) - 1

    def has_gone_past(self, call: Collective) -> bool:
        return self._last.get((call.backend, call.group), 0) > call.sequence

    def _place(self, target: Target, frames: bytes) -> Frame | None:
        # The padding after each instruction holds whatever was there before.
        key = b"".join(frames[at : at + 12] for at in range(0, len(frames), 16))
        if key not in self._places and target.interpreter:
            if len(self._places) > _MOST_PLACES:
                self._places.clear()
            self._places[key] = catalog.own_frame(target.interpreter.recorded_frames(frames))
        return self._places.get(key)
