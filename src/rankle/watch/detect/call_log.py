"""Keeps count of a rank's groups while its collectives are read."""

from collections import defaultdict

from rankle.collect.process.probe import NewCalls
from rankle.model.snapshot import Collective


class CallLog:
    def __init__(self) -> None:
        self._instances: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._last: dict[tuple[str, str], int] = {}
        self.has_skipped = False

    def add(self, new: NewCalls) -> list[tuple[int, Collective]]:
        """Returns each call with how many groups had its group's name before."""
        self.has_skipped |= new.has_skipped
        found = []
        for instance, call in new.calls:
            instances = self._instances[call.backend, call.group]
            if instance not in instances:
                instances.append(instance)
            self._last[call.backend, call.group] = call.sequence
            found.append((instances.index(instance), call))
        return found

    def renewals(self, call: Collective) -> int:
        """How often the call's group was seen to be made again under the same name."""
        return len(self._instances[call.backend, call.group]) - 1

    def has_gone_past(self, call: Collective) -> bool:
        return self._last.get((call.backend, call.group), 0) > call.sequence
