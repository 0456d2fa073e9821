"""Delivers a result to the terminal and to the files that were asked for."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import samefile
from typing import TextIO

from rankle.knowledge import secrets
from rankle.model.errors import RankleError
from rankle.model.report import Report, Verdict
from rankle.model.snapshot import Snapshot
from rankle.model.wording import printable
from rankle.render.json import to_json
from rankle.storage.files import write_file
from rankle.storage.snapshots import encode_snapshot

BAD_INPUT = 2
_EXIT_STATUS = {Verdict.HEALTHY: 0, Verdict.INCONCLUSIVE: 3}


def exit_status(report: Report) -> int:
    return _EXIT_STATUS.get(report.verdict, 1)


def complain(problem: object) -> None:
    with _reader_may_leave(sys.stderr):
        print(f"rankle: {printable(secrets.mask(str(problem)))}", file=sys.stderr, flush=True)


def show(report: Report, stream: TextIO, *, stacks: bool, apart: bool = False) -> None:
    """`apart` sets it off from a job's output."""
    # Imported here, so that `rankle run` does not load Rich before it starts the job.
    from rankle.render.terminal import write_report

    with _reader_may_leave(stream):
        stream.write("\n" * apart)
        write_report(secrets.without_known(report), stream, stacks=stacks)


@contextlib.contextmanager
def _reader_may_leave(stream: TextIO) -> Iterator[None]:
    """As `head` does; or the disk is full. What is left to write then goes nowhere, in silence."""
    try:
        yield
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@dataclass(frozen=True)
class Outputs:
    json: str | None = None
    save: str | None = None
    stacks: bool = False
    html: str | None = None
    markdown: str | None = None

    def __post_init__(self) -> None:
        # A job inherits these, and may print them before it has been looked at.
        secrets.learn(os.environ, sys.argv)
        taken: dict[str, str] = {}
        for option, path in self._paths.items():
            place = path if path in ("-", os.devnull) else os.path.abspath(path)
            if place != os.devnull and (other := taken.setdefault(place, option)) != option:
                raise RankleError(f"--{other} and --{option} cannot go to the same place")

    @property
    def _paths(self) -> dict[str, str]:
        paths = {"json": self.json, "save": self.save, "html": self.html, "markdown": self.markdown}
        return {option: path for option, path in paths.items() if path is not None}

    def spare(self, inputs: Sequence[str]) -> None:
        """Raises `RankleError` if an output would replace one of these files."""
        files = [path for path in inputs if path != "-" and os.path.isfile(path)]
        for option, path in self._paths.items():
            if path != "-" and os.path.isfile(path) and any(samefile(path, f) for f in files):
                raise RankleError(f"--{option} would overwrite {path}, which is being read")

    def check_folders(self) -> None:
        """Raises `RankleError` now, so that a slip is not first noticed after a long search."""
        for path in self._paths.values():
            if not os.path.isdir(folder := os.path.dirname(path) or "."):
                raise RankleError(f"cannot write {path}: there is no folder {folder}")

    @property
    def takes_stdout(self) -> bool:
        return "-" in self._paths.values()

    def deliver(self, snapshot: Snapshot, report: Report) -> int:
        """The exit status. One file that cannot be written costs none of the other outputs."""
        complete = self.write_files(snapshot, report)
        if not self.takes_stdout:
            show(report, sys.stdout, stacks=self.stacks)
        return exit_status(report) if complete else BAD_INPUT

    def write_files(self, snapshot: Snapshot, report: Report) -> bool:
        complete = True
        # An incident's output may have given away a secret since these were made.
        report = secrets.without_known(report)
        if self._paths.keys() - {"json"}:
            snapshot = secrets.without_known(snapshot)
        for option, path in self._paths.items():
            try:
                data = _encoded(option, snapshot, report)
                if path == "-":
                    with _reader_may_leave(sys.stdout):
                        sys.stdout.buffer.write(data)
                        sys.stdout.buffer.flush()
                else:
                    write_file(path, data)
            except RankleError as error:
                complain(error)
                complete = False
        return complete


def _encoded(option: str, snapshot: Snapshot, report: Report) -> bytes:
    if option in ("json", "save"):
        return to_json(report) if option == "json" else encode_snapshot(snapshot)
    # Imported here, as Rich is.
    from rankle.analysis.pictures import pictures_of
    from rankle.render.markdown import to_markdown
    from rankle.render.page import to_html

    return (to_html if option == "html" else to_markdown)(report, pictures_of(snapshot, report))


class StatusLine:
    """One line of progress on standard error, if that is a terminal."""

    _width = 0

    def show(self, message: str) -> None:
        if sys.stderr.isatty():
            with _reader_may_leave(sys.stderr):
                print(f"\r{message:{self._width}}", end="", file=sys.stderr, flush=True)
            self._width = len(message)

    def close(self) -> None:
        if self._width:
            self.show("")  # Blanks the line,
            self.show("")  # and returns to its start.


@contextlib.contextmanager
def progress(message: str) -> Iterator[None]:
    with contextlib.closing(StatusLine()) as line:
        line.show(message)
        yield
