"""Decides when a rank in an NCCL communicator is the process's global rank."""

from weakref import WeakKeyDictionary

from rankle.readers.evidence import Evidence, Speaker

_Process = tuple[str, int]


class WorldRanks:
    """The largest communicator is taken for the world until anything speaks against that.

    Sources are read one after another, so a later one can take back what an earlier one gave.
    """

    def __init__(self) -> None:
        self._size = 0
        self._refuted = False
        self._owners: dict[int, _Process] = {}
        self._ranks: dict[_Process, int] = {}
        self._processes: set[_Process] = set()
        self._given: list[Speaker] = []

    def claim(self, speaker: Speaker, member: int, size: int, device: int | None) -> None:
        origin = speaker.origin
        if origin.pid is None:
            return
        process = origin.host, origin.pid
        self._processes.add(process)
        if size > self._size:
            self._take_back()
            self._size, self._refuted, self._owners, self._ranks = size, False, {}, {}
        is_largest = size == self._size
        if len(self._processes) > self._size or (
            is_largest
            and (
                size == 1
                or origin.rank not in (None, member)
                # Ranks fill a host's devices from the first, so none is below its device's number.
                or member < max(device or 0, origin.local_rank or 0)
                or self._owners.setdefault(member, process) != process
                or self._ranks.setdefault(process, member) != member
            )
        ):
            self._refuted = True
            self._take_back()
        if is_largest and not self._refuted and speaker.rank is None:
            speaker.rank = member
            self._given.append(speaker)

    def _take_back(self) -> None:
        for speaker in self._given:
            speaker.rank = None
        self._given.clear()


_KNOWN: WeakKeyDictionary[Evidence, WorldRanks] = WeakKeyDictionary()


def world_ranks(evidence: Evidence) -> WorldRanks:
    return _KNOWN.setdefault(evidence, WorldRanks())
