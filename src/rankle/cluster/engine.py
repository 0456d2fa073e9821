"""What every way of reaching nodes has in common.

A framework's part `cluster` defines `ENGINE`, which makes one from the value of its flag.
"""

import os
import re
import shlex
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from rankle.cluster.merging import Silence
from rankle.cluster.parts import Part, Request, parts_in, request_word
from rankle.knowledge import secrets
from rankle.model.errors import RankleError
from rankle.model.wording import duration

# Such a word means the same to a shell as to `exec`, and cannot be taken for an option.
SAFE_WORD = re.compile(r"[\w/][\w.@:/+-]*", re.ASCII)
_NOT_FOUND = re.compile(r"not found|No such file|No module named '?rankle|failed to execute", re.I)


@dataclass(frozen=True)
class Reply:
    """What came back from a command on a node."""

    output: bytes = b""
    errors: bytes = b""
    status: int | None = None
    """None if it ran out of time."""


class Engine(ABC):
    scope = "node"
    knows_every_node = False
    """Whether the job can have no other nodes than those of `nodes`."""
    has_spare_nodes = False
    """Whether `nodes` has some that no rank was ever meant for."""
    node_variable = ""
    """Holds a node's name there. Needed where the answers of several come in one stream."""
    shares_files = True
    """Whether a node is likely to have Rankle at the same path as here."""
    check = "check that it can be reached"

    @abstractmethod
    def nodes(self, deadline: float) -> list[str]:
        """Raises `RankleError`."""

    @abstractmethod
    def run(self, nodes: Sequence[str], words: Sequence[str], deadline: float) -> dict[str, Reply]:
        """Runs a command on each node. Raises `RankleError` only if none could be tried."""


class Collectors:
    """Puts requests to the nodes, and learns where each keeps its Rankle."""

    def __init__(self, engine: Engine, remote_rankle: str | None) -> None:
        self._engine = engine
        # With `-m`, a file in the node's working directory could be taken for a module.
        script = shutil.which("rankle", path=os.path.dirname(sys.executable))
        own = [script] if script else [sys.executable, "-m", "rankle"]
        here = [own] * bool(SAFE_WORD.fullmatch(own[0]))
        self._programs = [*here, ["rankle"]] if engine.shares_files else [["rankle"], *here]
        if remote_rankle:
            self._programs = [split(remote_rankle, "--remote-rankle")]
        self._choice: dict[str, int] = {}

    def ask(self, nodes: Sequence[str], request: Request) -> dict[str, Part | Silence]:
        answers = {}
        for number, program in enumerate(self._programs):
            due = [node for node in nodes if self._choice.get(node, 0) == number]
            words = [*program, "collect", request_word(request)]
            replies = self._engine.run(due, words, request.deadline) if due else {}
            for node, reply in replies.items():
                answer = answers[node] = self._read(node, reply, request.deadline)
                if isinstance(answer, Silence) and answer.lacks_rankle:
                    self._choice[node] = number + 1
        return {node: answers[node] for node in nodes}

    def _read(self, node: str, reply: Reply, deadline: float) -> Part | Silence:
        part = next(iter(parts_in(reply.output).values()), None)
        if isinstance(part, RankleError):
            return Silence(str(part), "use one release of Rankle on every node")
        if part and part.problem:
            return Silence(secrets.excerpt(part.problem, 300), "try again")
        return part or self._silence(node, reply, deadline)

    def _silence(self, node: str, reply: Reply, deadline: float) -> Silence:
        if reply.status is None:
            why = f"it did not answer within {duration(deadline)}"
            return Silence(why, f"{self._engine.check}, or allow more time with --deadline")
        lines = (reply.errors.strip() or reply.output.strip()).decode(errors="replace").splitlines()
        missing = [line for line in lines if _NOT_FOUND.search(line) and self._names_us(line)]
        if missing or (reply.status == 127 and not lines):
            advice = "install Rankle there, or say where it is with --remote-rankle"
            return Silence("it has no Rankle", advice, lacks_rankle=True)
        # Without the name, nodes that fail alike make one line of the report.
        last = re.sub(rf"\b{re.escape(node)}\b", "NODE", lines[-1]) if lines else ""
        why = secrets.excerpt(last, 200) or f"the command exited with status {reply.status}"
        return Silence(why, self._engine.check)

    def _names_us(self, line: str) -> bool:
        return "rankle" in line or any(os.path.basename(p[0]) in line for p in self._programs)


def split(text: str, option: str) -> list[str]:
    """Raises `RankleError`."""
    try:
        if words := shlex.split(text):
            return words
    except ValueError as error:
        raise RankleError(f"{option} cannot be split into words: {error}") from None
    raise RankleError(f"{option} is empty")
