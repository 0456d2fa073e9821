"""How processes ended, in the words of launchers, shells, the C++ runtime and the kernel."""

import dataclasses
import re
import signal
from collections.abc import Callable

from rankle.knowledge import secrets
from rankle.model.endings import Crash, Ending
from rankle.model.snapshot import Role
from rankle.readers.evidence import Evidence, Origin, Speaker, add_ending
from rankle.readers.prefixes import expand_ranks
from rankle.readers.python_traceback import TracebackParser
from rankle.readers.reader import Line, TextReader

_BY_WORDS = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Floating point exception": signal.SIGFPE,
    "Illegal instruction": signal.SIGILL,
    "Killed": signal.SIGKILL,
    "Out Of Memory": signal.SIGKILL,
    "Terminated": signal.SIGTERM,
}
_WORDS = "|".join(_BY_WORDS)
_N = r"(\d{1,7})"
_STATUS = r"(-?\d{1,3})"
_LONGEST_MESSAGE = 400
_BLOCK_LINES = 12


class ExitReader(TextReader):
    triggers = (
        *("terminate called", "local_rank: ", "exit with status code", "exited on signal"),
        *("process name: ", "srun: error", "oom-kill", "oom_kill", "killed process"),
        *("segmentation fault", "bus error", "illegal instruction", "aborted", " killed"),
        *(
            "terminated with ",
            "exits with return code",
            "= rank ",
            "=   rank ",
            "due to time limit",
        ),
        *("due to preemption", "due to node failure", "bad termination"),
    )

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._ended: list[Speaker] = []
        self._out_of_memory = False
        self._aborting: dict[Origin, Speaker] = {}
        self._blocks: dict[Origin, tuple[Origin, int, TracebackParser]] = {}
        self._rules: list[tuple[re.Pattern[str], Callable[[Line, re.Match[str]], int | None]]] = [
            (re.compile(pattern), handler)
            for pattern, handler in (
                (r"terminate called (?:after throwing an instance of '([^']*)')?", self._terminate),
                (r"^\s*what\(\):\s*(.*)", self._what),
                (rf"failed \(exitcode: {_STATUS}\) local_rank: {_N} \(pid: {_N}", self._torchrun),
                (rf"^\s*rank\s*: {_N} \(local_rank: {_N}\)", self._torchrun_block),
                (rf"Process {_N} exit with status code {_STATUS}", self._rank_and_status),
                (
                    rf"process rank {_N} with PID.{{0,200}} exited on signal {_N}",
                    self._rank_and_signal,
                ),
                (
                    rf"Process name: (?:\[\[?[^\]]{{0,80}}\]?,)?{_N}\]?$|=\s+RANK {_N} PID",
                    self._named,
                ),
                (
                    r"^[\s=]*(?:exitcode|Exit code|EXIT STATUS|KILLED BY (SIGNAL))"
                    rf"\s*:\s+{_STATUS}",
                    self._status,
                ),
                (
                    rf"srun: error: \S+ tasks? ([\d,-]{{1,400}}): "
                    rf"(?:({_WORDS})|Exited with exit code {_N})",
                    self._slurm,
                ),
                (
                    rf"process {_N} terminated with (?:signal (SIG\w+)|exit code {_N})",
                    self._spawned,
                ),
                (rf"exits with return code = {_STATUS}", self._unnamed),
                (r"Detected \d+ oom.kill event|[Oo]ut of memory: Kill(?:ed)? process", self._oom),
                (r"CANCELLED AT \S+ DUE TO ([A-Z ]{1,40}[A-Z])", self._cancelled),
                (rf"(?:^|: +{_N} )({_WORDS})(?: \(core dumped\))?(?:$|  )", self._shell),
            )
        ]

    def read(self, line: Line) -> int:
        for pattern, handler in self._rules:
            if match := pattern.search(line.text):
                return handler(line, match) or 0
        whose, number, parser = self._blocks.get(line.origin, (None, 0, None))
        if (
            whose
            and parser
            and (parser.inside or "traceback :" in line.text)
            and parser.feed(line.text)
        ):
            if parser.found and not parser.inside:
                add_ending(self.evidence.speaker(whose), Ending(at=number, raised=parser.found[-1]))
            return _BLOCK_LINES
        return 0

    def finish(self) -> None:
        for speaker in self._ended if self._out_of_memory else ():
            if speaker.exit_status == -signal.SIGKILL:
                add_ending(speaker, Ending(out_of_memory=True))

    def _end(self, origin: Origin, number: int, status: int) -> Speaker:
        """A shell reports death by a signal as 128 plus its number."""
        speaker = self.evidence.speaker(origin)
        if speaker.exit_status is None:
            speaker.exit_status = 128 - status if 128 < status < 160 else status
            self._ended.append(speaker)
        add_ending(speaker, Ending(at=number))
        return speaker

    def _terminate(self, line: Line, match: re.Match[str]) -> int:
        speaker = self._end(_own(line), line.number, -signal.SIGABRT)
        crash = Crash(int(signal.SIGABRT), exception_type=(match[1] or "")[:_LONGEST_MESSAGE])
        add_ending(speaker, Ending(crash=crash))
        self._aborting[line.origin] = speaker
        return _BLOCK_LINES

    def _what(self, line: Line, match: re.Match[str]) -> None:
        if speaker := self._aborting.pop(line.origin, None):
            message = secrets.excerpt(match[1], _LONGEST_MESSAGE)
            add_ending(speaker, Ending(crash=Crash(int(signal.SIGABRT), message=message)))

    def _torchrun(self, line: Line, match: re.Match[str]) -> None:
        self.evidence.launchers.add(line.origin.source)
        origin = dataclasses.replace(line.origin, rank=None, local_rank=int(match[2]))
        self._end(origin, line.number, int(match[1])).pid = int(match[3])

    def _torchrun_block(self, line: Line, match: re.Match[str]) -> int:
        self.evidence.launchers.add(line.origin.source)
        origin = dataclasses.replace(line.origin, rank=int(match[1]), local_rank=int(match[2]))
        self.evidence.link(origin, int(match[1]))
        self._blocks[line.origin] = origin, line.number, TracebackParser()
        return _BLOCK_LINES

    def _named(self, line: Line, match: re.Match[str]) -> int:
        origin = Origin(line.origin.source, int(match[1] or match[2]))
        self._blocks[line.origin] = origin, line.number, TracebackParser()
        return _BLOCK_LINES

    def _status(self, line: Line, match: re.Match[str]) -> int:
        whose, number, _ = self._blocks.get(line.origin, (None, 0, None))
        if whose and line.number - number <= _BLOCK_LINES:
            self._end(whose, number, -int(match[2]) if match[1] else int(match[2]))
        return _BLOCK_LINES

    def _rank_and_status(self, line: Line, match: re.Match[str]) -> None:
        self._end(Origin(line.origin.source, int(match[1])), line.number, int(match[2]))

    def _rank_and_signal(self, line: Line, match: re.Match[str]) -> None:
        self._end(Origin(line.origin.source, int(match[1])), line.number, -int(match[2]))

    def _slurm(self, line: Line, match: re.Match[str]) -> None:
        self._out_of_memory |= match[2] == "Out Of Memory"
        status = -_BY_WORDS[match[2]] if match[2] else int(match[3])
        for task in expand_ranks(match[1]):
            self._end(Origin(line.origin.source, task=task), line.number, int(status))

    def _spawned(self, line: Line, match: re.Match[str]) -> None:
        status = -int(getattr(signal, match[2], signal.SIGKILL)) if match[2] else int(match[3])
        origin = dataclasses.replace(line.origin, rank=None, local_rank=int(match[1]))
        self._end(origin, line.number, status)

    def _unnamed(self, line: Line, match: re.Match[str]) -> None:
        self._end(Origin(line.origin.source, tag=f"line {line.number}"), line.number, int(match[1]))

    def _oom(self, line: Line, match: re.Match[str]) -> None:
        self._out_of_memory = True
        if not self._ended:
            self._end(Origin(line.origin.source, tag=f"line {line.number}"), line.number, -9)

    def _cancelled(self, line: Line, match: re.Match[str]) -> None:
        origin = Origin(line.origin.source, tag="the launcher")
        self._end(origin, line.number, -signal.SIGTERM).role = Role.LAUNCHER
        self.evidence.add_event("slurm.cancelled", origin, line.number, line.text, why=match[1])

    def _shell(self, line: Line, match: re.Match[str]) -> None:
        self._end(_own(line), line.number, -int(_BY_WORDS[match[2]]))


def _own(line: Line) -> Origin:
    """Without a prefix, nothing says that two messages are one process's."""
    origin = line.origin
    known = (origin.rank, origin.local_rank, origin.task) != (None, None, None) or origin.tag
    return origin if known else dataclasses.replace(origin, tag=f"line {line.number}")
