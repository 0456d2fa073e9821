"""srun's labels, and what Slurm says of the tasks that have ended."""

import re
import signal

from rankle.model.snapshot import Role
from rankle.readers.evidence import Origin
from rankle.readers.exits import ID, SIGNAL_WORDS, SIGNALS, ExitReader
from rankle.readers.prefixes import expand_ranks
from rankle.readers.reader import Line


class SlurmReader(ExitReader):
    triggers = (
        *("srun: error", "oom-kill", "oom_kill"),
        *("due to time limit", "due to preemption", "due to node failure"),
    )

    def _tasks(self, line: Line, match: re.Match[str]) -> None:
        if match[2] == "Out Of Memory":
            self.evidence.out_of_memory.add(line.origin.source)
        status = -SIGNALS[match[2]] if match[2] else int(match[3])
        for task in expand_ranks(match[1]):
            self.end(Origin(line.origin.source, task=task), line.number, int(status))

    def _cancelled(self, line: Line, match: re.Match[str]) -> None:
        origin = Origin(line.origin.source, tag="the launcher")
        self.end(origin, line.number, -signal.SIGTERM).role = Role.LAUNCHER
        self.evidence.add_event("slurm.cancelled", origin, line.number, line.text, why=match[1])

    rules = (
        (
            r"srun: error: \S+ tasks? ([\d,-]{1,400}): "
            rf"(?:({SIGNAL_WORDS})|Exited with exit code {ID})",
            _tasks,
        ),
        (r"Detected \d+ oom.kill event", ExitReader.out_of_memory),
        (r"CANCELLED AT \S+ DUE TO ([A-Z ]{1,40}[A-Z])", _cancelled),
    )


TEXT_READERS = (SlurmReader,)
LINE_PREFIXES = (r" {0,6}(?P<task>\d{1,7}):(?: |$)",)
