"""The prefixes and exit summaries of mpirun and mpiexec, which some other launchers copy."""

import re

from rankle.readers.evidence import Evidence, Origin
from rankle.readers.exits import BLOCK_LINES, ID, STATUS, ExitReader
from rankle.readers.reader import Line


class MpirunReader(ExitReader):
    triggers = ("exited on signal", "process name: ", "= rank ", "=   rank ")

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._named: dict[Origin, tuple[int, int]] = {}
        """For each writer, the rank that it last named, and on which line."""

    def _signalled(self, line: Line, match: re.Match[str]) -> None:
        speaker = self.end(Origin(line.origin.source, int(match[1])), line.number, -int(match[3]))
        speaker.host = match[2] or ""

    def _name(self, line: Line, match: re.Match[str]) -> int:
        self._named[line.origin] = int(match[1] or match[2]), line.number
        return BLOCK_LINES

    def _status(self, line: Line, match: re.Match[str]) -> None:
        rank, number = self._named.get(line.origin, (None, 0))
        if rank is not None and line.number - number <= BLOCK_LINES:
            status = -int(match[2]) if match[1] else int(match[2])
            self.end(Origin(line.origin.source, rank), number, status)

    rules = (
        (
            rf"rank {ID} with PID(?: \d+ on node ([\w.-]+))?.{{0,200}} exited on signal {ID}",
            _signalled,
        ),
        (rf"Process name: (?:\[\[?[^\]]{{0,80}}\]?,)?{ID}\]?$|=\s+RANK {ID} PID", _name),
        (rf"^[\s=]*(?:Exit code|EXIT STATUS|KILLED BY (SIGNAL))\s*:\s+{STATUS}", _status),
    )


TEXT_READERS = (MpirunReader,)
LINE_PREFIXES = (
    # Open MPI's --timestamp-output and --tag-output.
    r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}(?=\[)",
    r"\[(?:[^\]\s,]+,)?(?P<rank>\d{1,7})\](?:\[[^\]]*\])?<std(?:out|err)>: ?",
    # MPICH's. NCCL puts the number of a device in the same brackets.
    r"\[(?P<rank>\d{1,7})\] (?!(?:\S+ ){0,2}NCCL )",
)
