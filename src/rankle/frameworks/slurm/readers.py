"""srun's labels, and what Slurm says of the tasks, nodes and jobs that have ended."""

import re
import signal

from rankle.model.snapshot import Role
from rankle.readers.evidence import Origin
from rankle.readers.exits import ID, SIGNAL_WORDS, SIGNALS, ExitReader
from rankle.readers.prefixes import expand_ranks
from rankle.readers.reader import Line, TextReader

_NODES = r"([\w.-]{1,100}(?:\[[\d,-]{1,200}\])?(?:,[\w.-]{1,100}(?:\[[\d,-]{1,200}\])?){0,40})"
_STATES = {
    "NODE_FAIL": "NODE FAILURE",
    "TIMEOUT": "TIME LIMIT",
    "DEADLINE": "TIME LIMIT",
    "PREEMPTED": "PREEMPTION",
    "OUT_OF_ME": "OUT OF MEMORY",
    "CANCELLED by": "",
}


def _slurm(line: Line, host: str = "") -> Origin:
    return Origin(line.origin.source, tag="Slurm", host=host)


class SlurmReader(ExitReader):
    triggers = (
        *("srun: error", "oom-kill", "oom_kill", " cancelled at ", "on failed node "),
        "exceeded memory limit",
    )

    def _tasks(self, line: Line, match: re.Match[str]) -> None:
        host = match[1] if re.fullmatch(r"[\w.-]+", match[1]) else ""
        if match[3] == "Out Of Memory":
            self.evidence.out_of_memory.add(line.origin.source)
            self._tell("slurm.oom", line, host)
        status = -SIGNALS[match[3]] if match[3] else int(match[4])
        for task in expand_ranks(match[2]):
            self.end(Origin(line.origin.source, task=task), line.number, int(status)).host = host
        self.evidence.runs.note_end(line.origin.source, line.number, line.when)

    def _cancelled(self, line: Line, match: re.Match[str]) -> None:
        origin = Origin(line.origin.source, tag="the launcher")
        self.end(origin, line.number, -signal.SIGTERM).role = Role.LAUNCHER
        self.evidence.runs.identify(line.origin.source, match[1])
        self._tell("slurm.cancelled", line, why=match[2] or "")
        self.evidence.runs.note_end(line.origin.source, line.number, line.when)

    def _out_of_memory(self, line: Line, match: re.Match[str]) -> None:
        self.evidence.out_of_memory.add(line.origin.source)
        self._tell("slurm.oom", line)

    def _node(self, line: Line, match: re.Match[str]) -> None:
        self._tell("slurm.node", line, nodes=match[2] or match[3], job=match[1])

    def _tell(self, kind: str, line: Line, host: str = "", **fields: str | None) -> None:
        self.evidence.add_event(kind, _slurm(line, host), line.number, line.text, **fields)

    rules = (
        (
            r"srun: error: (\S+): tasks? ([\d,-]{1,400}): "
            rf"(?:({SIGNAL_WORDS})|Exited with exit code {ID})",
            _tasks,
        ),
        (r"Detected \d+ oom.kill event|exceeded memory limit \(", _out_of_memory),
        (
            r"(?:JOB|STEP) (\d{1,12})\S* (?:ON \S+ )?CANCELLED AT \S+"
            r"(?: DUE TO ([A-Z ]{1,40}[A-Z]))?",
            _cancelled,
        ),
        (rf"(?:JobId=(\d+)\S* on failed node {_NODES})|Node failure on {_NODES}", _node),
    )


class AccountReader(TextReader):
    """The states that `sacct` and `scontrol show job` give."""

    triggers = ("node_fail", "preempted", "out_of_me", "cancelled by ", "jobstate=")
    faint_triggers = ("timeout", "deadline")
    _ROW = re.compile(
        rf"(?:^\s*(?P<job>\d{{1,12}})(?:_\d+)?(?:\.\w+)?[ |](?:.*[ |])?|JobState=)"
        rf"(?P<state>{'|'.join(_STATES)})(?:MORY|\+| \d+)?(?:[ |]|$)"
    )

    def read(self, line: Line) -> int:
        if row := self._ROW.search(line.text[:400]):
            fields = {"why": _STATES[row["state"]], "job": row["job"], "afterwards": "yes"}
            text = " ".join(line.text.split())
            self.evidence.add_event("slurm.state", _slurm(line), line.number, text, **fields)
        return 0


TEXT_READERS = (SlurmReader, AccountReader)
LINE_PREFIXES = (r" {0,6}(?P<task>\d{1,7}):(?: |$)",)
