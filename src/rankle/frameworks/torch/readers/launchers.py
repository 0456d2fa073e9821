"""What torchrun and `torch.multiprocessing` say of the ranks that have ended."""

import dataclasses
import re
import signal

from rankle.model.endings import Ending
from rankle.readers.evidence import Evidence, Origin, add_ending
from rankle.readers.exits import BLOCK_LINES, ID, STATUS, ExitReader
from rankle.readers.python_traceback import TracebackParser
from rankle.readers.reader import Line

TRACEBACK_FIELD = "traceback :"


class LauncherReader(ExitReader):
    triggers = ("local_rank: ", "terminated with ")

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._blocks: dict[Origin, tuple[Origin, int, TracebackParser]] = {}
        """For each writer, whom its summary is now about, and from which line."""

    def read(self, line: Line) -> int:
        if (wanted := super().read(line)) or line.origin not in self._blocks:
            return wanted
        whose, number, parser = self._blocks[line.origin]
        if not ((parser.inside or TRACEBACK_FIELD in line.text) and parser.feed(line.text)):
            return 0
        if parser.found and not parser.inside:
            add_ending(self.evidence.speaker(whose), Ending(at=number, raised=parser.found[-1]))
        return BLOCK_LINES

    def _failed(self, line: Line, match: re.Match[str]) -> None:
        self.evidence.launchers.add(line.origin.source)
        origin = dataclasses.replace(line.origin, rank=None, local_rank=int(match[2]))
        self.end(origin, line.number, int(match[1])).pid = int(match[3])

    def _block(self, line: Line, match: re.Match[str]) -> int:
        self.evidence.launchers.add(line.origin.source)
        origin = dataclasses.replace(line.origin, rank=int(match[1]), local_rank=int(match[2]))
        self.evidence.link(origin, int(match[1]))
        self._blocks[line.origin] = origin, line.number, TracebackParser()
        return BLOCK_LINES

    def _status(self, line: Line, match: re.Match[str]) -> int:
        whose, number, _ = self._blocks.get(line.origin, (None, 0, None))
        if whose and line.number - number <= BLOCK_LINES:
            self.end(whose, number, int(match[1]))
        return BLOCK_LINES

    def _spawned(self, line: Line, match: re.Match[str]) -> None:
        status = -int(getattr(signal, match[2], signal.SIGKILL)) if match[2] else int(match[3])
        origin = dataclasses.replace(line.origin, rank=None, local_rank=int(match[1]))
        self.end(origin, line.number, status)

    rules = (
        (rf"failed \(exitcode: {STATUS}\) local_rank: {ID} \(pid: {ID}", _failed),
        (rf"^\s*rank\s*: {ID} \(local_rank: {ID}\)", _block),
        (rf"^[\s=]*exitcode\s*:\s+{STATUS}", _status),
        (rf"process {ID} terminated with (?:signal (SIG\w+)|exit code {ID})", _spawned),
    )
