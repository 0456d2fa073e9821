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
_HOST = re.compile(r"\bhost +: ([\w.-]{1,200})$")


class LauncherReader(ExitReader):
    triggers = (
        *("local_rank: ", "terminated with ", " closing signal ", " death signal", " got signal: "),
        *("setting omp_num_threads environment", "will restart worker group"),
    )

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
            add_ending(
                self.evidence.speaker(whose),
                Ending(at=number, line=number, raised=parser.found[-1]),
            )
        return BLOCK_LINES

    def _failed(self, line: Line, match: re.Match[str]) -> None:
        self.evidence.launchers.add(line.origin.source)
        origin = dataclasses.replace(line.origin, rank=None, local_rank=int(match[2]))
        speaker = self.end(origin, line.number, int(match[1]))
        speaker.pid, speaker.is_hearsay = int(match[3]), int(match[1]) in (1, -signal.SIGABRT)
        self.evidence.runs.note_end(line.origin.source, line.number, line.when)

    def _closing(self, line: Line, match: re.Match[str]) -> None:
        self.evidence.add_place(Origin(line.origin.source), pid=match[1])
        # After a rank's failure it sends SIGTERM. Any other signal is one that it has received.
        if match[2]:
            self._signalled(line, match)

    def _signalled(self, line: Line, match: re.Match[str]) -> None:
        number = getattr(signal, match[2], signal.SIGTERM) if match[2] else int(match[1])
        origin = Origin(line.origin.source, tag="torchrun")
        self.evidence.add_event("torch.signal", origin, line.number, match[0], number=int(number))

    def _started(self, line: Line, match: re.Match[str]) -> None:
        self.evidence.runs.begin_again(line.origin.source)

    def _block(self, line: Line, match: re.Match[str]) -> int:
        self.evidence.launchers.add(line.origin.source)
        origin = dataclasses.replace(line.origin, rank=int(match[1]), local_rank=int(match[2]))
        self.evidence.link(origin, int(match[1]))
        self._blocks[line.origin] = origin, line.number, TracebackParser()
        hosts = (_HOST.search(above) for above in line.before(1500)[:4])
        if host := next((each[1] for each in hosts if each), None):
            # A node's ranks are numbered in a row, so the lower ones are there too.
            for rank in range(max(int(match[1]) - min(int(match[2]), 64), 0), int(match[1]) + 1):
                own = dataclasses.replace(origin, rank=rank, local_rank=None)
                self.evidence.add_place(dataclasses.replace(own, host=host))
        return BLOCK_LINES

    def _status(self, line: Line, match: re.Match[str]) -> int:
        whose, number, _ = self._blocks.get(line.origin, (None, 0, None))
        if whose and line.number - number <= BLOCK_LINES:
            speaker = self.end(whose, number, int(match[1]))
            if match[2] and whose.rank is not None:
                speaker.pid = int(match[2])
                self.evidence.runs.note_pid(whose.source, whose.rank, speaker.pid)
        return BLOCK_LINES

    def _spawned(self, line: Line, match: re.Match[str]) -> None:
        status = -int(getattr(signal, match[2], signal.SIGKILL)) if match[2] else int(match[3])
        origin = dataclasses.replace(line.origin, rank=None, local_rank=int(match[1]))
        self.end(origin, line.number, status)

    rules = (
        (rf"failed \(exitcode: {STATUS}\) local_rank: {ID} \(pid: {ID}", _failed),
        (rf"^\s*rank\s*: {ID} \(local_rank: {ID}\)", _block),
        (rf"^[\s=]*exitcode\s*:\s+{STATUS}(?: \(pid: {ID}\))?", _status),
        (rf"Sending process {ID} closing signal(?: (SIGHUP|SIGINT|SIGQUIT))?", _closing),
        (r"Received (?:(\d{1,2})|(?:Signals\.)?(SIG[A-Z]{2,6})) death signal", _signalled),
        (r"SignalException: Process \d+ got signal: (\d{1,2})()", _signalled),
        (r"Setting OMP_NUM_THREADS environment variable|will restart worker group", _started),
        (rf"process {ID} terminated with (?:signal (SIG\w+)|exit code {ID})", _spawned),
    )
