"""Chooses, by its content, who reads each file."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain

from msgspec.structs import replace

from rankle.knowledge import plugins, secrets
from rankle.model.errors import RankleError
from rankle.model.events import Event
from rankle.model.snapshot import Gap, GapKind, Process, Snapshot
from rankle.model.wording import printable
from rankle.readers import documents
from rankle.readers.combining import combined
from rankle.readers.error_lines import error_line_reader
from rankle.readers.evidence import Evidence
from rankle.readers.exceptions import TracebackReader
from rankle.readers.exits import RuntimeExitReader
from rankle.readers.files.decoding import as_utf8
from rankle.readers.files.pickles import is_pickle, load_plain
from rankle.readers.files.unpacking import MOST_FILES, Content, Unpacker, whole
from rankle.readers.introductions import IntroductionReader
from rankle.readers.many_pickles import read_many
from rankle.readers.prefixes import rank_in_name
from rankle.readers.reader import BadInput
from rankle.readers.runs import Runs
from rankle.readers.stacks.faulthandler import FaulthandlerReader
from rankle.readers.stacks.gdb import GdbReader
from rankle.readers.stacks.py_spy import PySpyReader
from rankle.readers.stacks.pystack import PystackReader
from rankle.readers.text import Scanner
from rankle.storage.snapshots import NoSnapshot, decode_snapshot

_NOTICED_OF_A_FILE, _NOTICED_IN_ALL = 64 << 10, 512 << 10
_LARGEST_PASTED_JSON = 8 << 20
_MOST_LINES = 20

CoreReader = Callable[[str], Process]
"""From the path of a core file. Raises `RankleError`."""


def read_sources(paths: Sequence[str], read_core: CoreReader, *, apart: bool = False) -> Snapshot:
    """With `apart`, each path is another job's, or each entry of the only folder."""
    if not paths:
        raise RankleError("give at least one file, folder or archive")
    entries = [path.rstrip("/") for path in paths] * apart
    if apart and len(paths) == 1:
        with contextlib.suppress(OSError):
            entries = [os.path.join(paths[0], name) for name in os.listdir(paths[0])]
    sources = _Sources(read_core, Evidence(Runs(entries)))
    return secrets.masked(sources.read(list(dict.fromkeys(paths))))


def events_in(text: str, source: str) -> tuple[Event, ...]:
    """For text that is no file, such as the kernel's log."""
    evidence = Evidence()
    _scanner().read([text.encode(errors="replace")], source, evidence)
    return secrets.masked(evidence.snapshot()).events


@cache
def _scanner() -> Scanner:
    stacks = GdbReader, PySpyReader, PystackReader, FaulthandlerReader
    endings = TracebackReader, RuntimeExitReader, error_line_reader()
    return Scanner((*stacks, *endings, IntroductionReader))


class _Sources:
    def __init__(self, read_core: CoreReader, evidence: Evidence) -> None:
        self._read_core, self._evidence = read_core, evidence
        self._unpacker = Unpacker(self._take)
        self._problems = self._unpacker.problems
        self._snapshots: list[tuple[str, Snapshot]] = []
        self._cores: list[Process] = []
        self._noticed = 0

    def read(self, paths: list[str]) -> Snapshot:
        done = read_many(paths, self._evidence)
        for path in paths:
            is_folder = path != "-" and os.path.isdir(path)
            files = self._unpacker.files_in(path) if is_folder else [path]
            done |= read_many(files[:MOST_FILES], self._evidence)
            for file in files:
                if file not in done:
                    self._unpacker.read(file)
        failures = [*plugins.broken.values(), *self._evidence.failures.values()]
        if not (self._evidence.recognised or self._snapshots or self._cores):
            lines = [f"{gap.what}: {gap.why}" for gap in failures]
            lines += [f"{gap.what} {gap.why}" for gap in self._problems]
            if len(lines) > _MOST_LINES:
                lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"]
            raise RankleError("\n".join(map(printable, lines)))
        found, cores = self._evidence.snapshot(), self._cores
        problems = (*(replace(gap, why=f"it {gap.why}") for gap in self._problems), *failures)
        if self._snapshots:
            unused = [*(core.source for core in cores), *self._evidence.sources_with_processes()]
            return combined(self._snapshots, replace(found, gaps=problems), unused)
        return replace(found, processes=(*cores, *found.processes), gaps=(*found.gaps, *problems))

    def _take(self, content: Content) -> None:
        try:
            if content.head.startswith(b"\x7fELF") and content.head[16:18] == b"\x04\x00":
                self._core(content)
            elif is_pickle(content.head):
                value = load_plain(whole(content.chunks()))
                documents.read_pickled(content.name, value, self._evidence)
            elif re.match(rb'\s*\{\s*"format"\s*:\s*\d', content.head):
                self._snapshot(content)
            else:
                self._text(content)
        except RankleError as error:
            kind = GapKind.UNRECOGNISED if isinstance(error, NoSnapshot) else GapKind.UNREAD
            raise BadInput(str(error), kind) from None

    def _snapshot(self, content: Content) -> None:
        try:
            self._snapshots.append((content.name, decode_snapshot(whole(content.chunks()))))
        except EOFError as error:
            raise BadInput(f"is not a whole Rankle snapshot: {error}") from None

    def _core(self, content: Content) -> None:
        with tempfile.NamedTemporaryFile(prefix="rankle-core-") as copy:
            if content.path is None:
                copy.writelines(content.chunks())
                copy.flush()
            process = self._read_core(content.path or copy.name)
        rank = rank_in_name(content.name) if process.rank is None else process.rank
        self._cores.append(replace(process, source=content.name, rank=rank))
        if process.groups:
            self._evidence.world_size = len(process.groups[0].members)
        if all(frame.function == "??" for thread in process.threads for frame in thread.native):
            why = "names no function: it is cut short, or its libraries are not on this machine"
            raise BadInput(why, help="explain it where the job ran")

    def _text(self, content: Content) -> None:
        name, evidence, chunks = content.name, self._evidence, as_utf8(content.head, content.rest)
        head, is_whole = next(chunks, b""), True
        if self._noticed < _NOTICED_IN_ALL:
            # A log begins with its command and settings, which no reader keeps.
            secrets.notice(head[:_NOTICED_OF_A_FILE].decode(errors="replace"))
            self._noticed += min(len(head), _NOTICED_OF_A_FILE)
        if documents.may_hold_json(head):
            # One document is JSON; a log of one object a line is text.
            if documents.is_one_document(head):
                head = whole(chain([head], chunks))
            if not (is_whole := documents.read_json(name, head, evidence)):
                why = "holds JSON that is damaged or cut short"
                self._problems.append(Gap(name, why, "copy it again"))
        if name not in evidence.recognised or len(head) < _LARGEST_PASTED_JSON:
            _scanner().read(chain([head], chunks), name, evidence)
        if name not in evidence.recognised and is_whole:
            why = "holds no stack, error or record of collectives that Rankle knows"
            raise BadInput(why, GapKind.UNRECOGNISED)
