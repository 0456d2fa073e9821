"""Ranks that stay alive between programs, and are started again after a failure."""

import contextlib
import os
import select
import shutil
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rankle.fuzz import source, worker
from rankle.fuzz.adapter import Backend
from rankle.fuzz.failures import Answer, Failure, Lines, from_answers, from_diagnosis
from rankle.fuzz.generator import groups_of
from rankle.fuzz.programs import Operation, Program
from rankle.knowledge import secrets
from rankle.model.errors import RankleError
from rankle.model.report import Verdict
from rankle.model.wording import duration
from rankle.reruns.supervised import Supervised
from rankle.watch.detect.hangs import Diagnosis, Patience, overdue
from rankle.watch.process.guard import Stop

HANG_SECONDS = 10.0
_PROMPT_SECONDS = 0.05
"""Until then the ranks are not watched, since that would cost more than most programs do."""
_AFTERMATH_SECONDS = 0.5
_SLOWNESS_ALLOWED = 20
_REMEMBERED = 64


@dataclass(frozen=True)
class Order:
    """A program as each rank gets it."""

    program: Program
    messages: Sequence[bytes]
    lines: Lines


def order_for(program: Program, backend: Backend) -> Order:
    texts: list[list[str]] = [[] for _ in range(backend.ranks)]
    lines: dict[int, list[Operation]] = {rank: [] for rank in range(backend.ranks)}
    for index, statement in source.statements(program, backend):
        for rank, line in statement.items():
            texts[rank].append(line)
            lines[rank].append(program.operations[index])
    messages = [msgspec.json.encode(("\n".join(text), program.repeats)) + b"\n" for text in texts]
    return Order(program, messages, lines)


def supervise(backend: Backend, script: Path, patience: Patience) -> Supervised:
    launch = backend.launch(str(script))
    environment = {**launch.variables, **os.environ}
    log = script.with_suffix(".log")
    return Supervised(launch.command, environment, log, patience, ends_at_crash=True)


class Ranks:
    def __init__(self, backend: Backend, scratch: Path, stop: Stop) -> None:
        """`scratch` must be private: the ranks run whatever comes through the socket in it."""
        self._backend, self._stop = backend, stop
        self._script = Path(shutil.copy(worker.__file__, scratch / "rank.py"))
        self._running = contextlib.ExitStack()
        self._job: Supervised | None = None
        self._links: list[socket.socket] = []
        self._slowest = 0.0
        self.start_seconds = 0.0
        self.earlier: deque[Program] = deque(maxlen=_REMEMBERED)
        """The last programs that passed since the ranks were started."""
        self.output = b""
        """The end of what the ranks wrote before their last failure."""

    def run(
        self,
        order: Order,
        least_patience: float = HANG_SECONDS,
        meanwhile: Callable[[], None] | None = None,
    ) -> Failure | None:
        """Raises `OutOfTime`, and `RankleError` if the ranks cannot be started."""
        self._stop.check()
        job = self.start()
        began = time.monotonic()
        for link, message in zip(self._links, order.messages, strict=True):
            with contextlib.suppress(OSError):
                link.sendall(message)
        if meanwhile:
            meanwhile()
        usual = self._slowest * order.program.repeats
        patience = max(least_patience, min(_SLOWNESS_ALLOWED * self._slowest + usual, 60))
        answers, outcome = self._collect(job, began + patience)
        failure = from_answers(answers, order.lines, self._backend)
        is_over = len(answers) == len(self._links)
        if is_over and not failure:
            self._slowest = max(self._slowest, (time.monotonic() - began) / order.program.repeats)
            self.earlier.append(order.program)
            return None
        has_died = outcome is not None and outcome.report.verdict is Verdict.FAILURE
        if has_died or not failure:
            why = f"the slowest program before it took {duration(self._slowest)}"
            seen = overdue(outcome or job.look(), time.monotonic() - began, why)
            failure = from_diagnosis(seen, order.lines)
        self.output = job.tail()
        # Ranks that all got to the end, or all refused a lone call, have nothing left in flight.
        is_alone = len(order.program.operations) == 1
        if not (is_over and (failure.is_wrong_result or (failure.is_refusal and is_alone))):
            self.end()
        return failure

    def end(self) -> None:
        self._running.close()
        self._job, self._links = None, []

    def _collect(
        self, job: Supervised, give_up: float
    ) -> tuple[dict[int, Answer], Diagnosis | None]:
        """Each rank's answer, until all are in, the job is seen to fail, or it is too late."""
        answers: dict[int, Answer] = {}
        silent = {link: rank for rank, link in enumerate(self._links)}
        has_left = False
        while (silent or has_left) and time.monotonic() < give_up:
            ready = select.select(list(silent), [], [], _PROMPT_SECONDS)[0]
            for link in ready:
                rank, line = silent.pop(link), _read_line(link)
                if line:
                    answers[rank] = msgspec.json.decode(line, type=Answer)
                else:
                    has_left, give_up = True, time.monotonic() + HANG_SECONDS
                if line and answers[rank].error and not has_left:
                    give_up = min(give_up, time.monotonic() + _AFTERMATH_SECONDS)
            if not ready:
                self._stop.check()
                if outcome := job.watch([link.fileno() for link in silent]):
                    return answers, outcome
        return answers, None

    def start(self) -> Supervised:
        """Unless they are running."""
        if self._job:
            return self._job
        self.earlier.clear()
        began, backend = time.monotonic(), self._backend
        server = self._running.enter_context(socket.socket(socket.AF_UNIX))
        address = self._script.with_name("socket")
        address.unlink(missing_ok=True)
        try:
            server.bind(str(address))
        except OSError as error:
            raise RankleError(f"cannot make {address}: {error}; set TMPDIR to /tmp") from None
        server.listen(backend.ranks)
        job = self._running.enter_context(supervise(backend, self._script, Patience()))
        setup = source.preamble(backend, groups_of(backend), list(backend.helpers))
        links: dict[int, socket.socket] = {}
        unknown = [server]
        while len(links) < backend.ranks:
            self._stop.check()
            if outcome := job.watch([link.fileno() for link in unknown]):
                raise RankleError(_why_not_started(backend, outcome, job.tail()))
            for link in select.select(unknown, [], [], 0)[0]:
                if link is server:
                    unknown.append(self._running.enter_context(server.accept()[0]))
                    with contextlib.suppress(OSError):
                        unknown[-1].sendall(msgspec.json.encode(setup) + b"\n")
                    continue
                unknown.remove(link)
                if line := _read_line(link):
                    links[self._rank_in(line)] = link
        self._job, self._links = job, [links[rank] for rank in range(backend.ranks)]
        self.start_seconds = time.monotonic() - began
        return job

    def _rank_in(self, hello: bytes) -> int:
        rank, size = msgspec.json.decode(hello, type=tuple[int, int])
        if size != self._backend.ranks:
            raise RankleError(
                f"{self._backend.ranks} ranks were started, and each sees a job of {size}: "
                "put the launcher that belongs to this library first on PATH"
            )
        return rank


def _read_line(link: socket.socket) -> bytes:
    """Empty if the rank has gone. A rank says one line and then waits, so none is read ahead."""
    line = b""
    with contextlib.suppress(OSError):
        while not line.endswith(b"\n") and (more := link.recv(1 << 16)):
            line += more
    return line if line.endswith(b"\n") else b""


def _why_not_started(backend: Backend, outcome: Diagnosis, output: bytes) -> str:
    lines = output.decode(errors="replace").strip().splitlines()
    # A launcher's own complaints follow the one that matters.
    last = next((line for line in lines if "error" in line.lower()), "".join(lines[-1:]))
    is_explained = any(p.ending and p.ending.is_explained for p in outcome.snapshot.processes)
    why = outcome.report.summary if is_explained or not last else secrets.excerpt(last, 300)
    return f"the ranks of {backend.name} could not be started: {why}"
