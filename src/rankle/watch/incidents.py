"""What an incident leaves behind: a report on the terminal, and a folder."""

import contextlib
import gzip
import io
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rankle.collect.process.source import notice_secrets
from rankle.knowledge import secrets
from rankle.model.errors import RankleError
from rankle.model.report import Report
from rankle.model.snapshot import FORMAT_VERSION, Snapshot
from rankle.output import complain
from rankle.render.json import to_json
from rankle.render.terminal import write_report
from rankle.storage.files import WriteError, make_folder, remove_empty, write_file
from rankle.storage.snapshots import decode_snapshot, encode_snapshot
from rankle.watch.process.relay import TAIL_BYTES

_SNAPSHOT = "snapshot.rankle"
_CUT_LINE = re.compile(r"\A[^\r\n]{0,4096}\r?\n?")

Tails = bytes | Sequence[bytes]
"""The end of the job's output, or of each of its streams."""


def report_text(report: Report, *, stacks: bool = False) -> str:
    stream = io.StringIO()
    write_report(report, stream, stacks=stacks)
    return stream.getvalue()


@contextlib.contextmanager
def new_folder(parent: str, kind: str) -> Iterator[Path]:
    """If it stays empty it is removed, with whatever was made to hold it. Raises `RankleError`."""
    prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{kind}-"
    made: list[Path] = []
    try:
        try:
            made = make_folder(parent)
            made.insert(0, Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute())
        except OSError as error:
            raise _not_kept(parent, error.strerror) from None
        yield made[0]
    finally:
        remove_empty(made)


def _not_kept(parent: str | Path, reason: str | None) -> RankleError:
    return RankleError(f"could not keep the incident in {parent}: {reason}")


def write_incident(folder: Path, snapshot: Snapshot, report: Report, output: Tails | None) -> None:
    """Writes every file that it can. Raises `RankleError` if any is missing."""
    _write_files(folder, _masked_files(snapshot, report, output, {}))


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    try:
        made = make_folder(folder)
    except OSError as error:
        raise _not_kept(folder.parent, error.strerror) from None
    lost = {}
    for name, data in files.items():
        try:
            write_file(folder / name, data)
        except WriteError as error:
            lost[name] = error.reason
    reason = next(iter(lost.values()), None)
    if len(lost) == len(files):
        remove_empty(made)
        raise _not_kept(folder.parent, reason)
    if lost:
        raise RankleError(f"the incident is in {folder}, without {' and '.join(lost)}: {reason}")


def _masked_files(
    snapshot: Snapshot, report: Report, output: Tails | None, logs: Mapping[str, bytes]
) -> dict[str, bytes]:
    """A secret that any of them gives away is masked in all."""
    notice_secrets(snapshot)
    tails = [output] if isinstance(output, bytes) else output or ()
    texts = [data.decode(errors="replace") for data in (*tails, *logs.values())]
    snapshot, masked = secrets.masked((snapshot, tuple(texts)))
    report = secrets.without_known(report)
    files = {
        "report.txt": report_text(report, stacks=True).encode(),
        "report.json": to_json(report),
        _SNAPSHOT: encode_snapshot(snapshot),
        **{name: text.encode() for name, text in zip(logs, masked[len(tails) :], strict=True)},
    }
    if output is not None:
        # A tail may begin inside a secret, or after its name.
        files["output.log"] = "".join(
            _CUT_LINE.sub("", text) if len(tail) >= TAIL_BYTES else text
            for tail, text in zip(tails, masked, strict=False)
        ).encode()
    return files


def keep_incident(
    parent: str, snapshot: Snapshot, report: Report, output: Tails | None, logs: Mapping[str, bytes]
) -> str:
    """Returns a line that says where it is, or why it is nowhere."""
    files = _masked_files(snapshot, report, output, logs)
    try:
        with new_folder(parent, report.verdict.value) as folder:
            _write_files(folder, files)
    except RankleError as error:
        return str(error)
    return f"the incident is in {folder}"


class Keeping(contextlib.AbstractContextManager[None]):
    """Around a search's writes. One that fails is told once, and the search goes on."""

    _has_told = False

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, RankleError) and not self._has_told:
            self._has_told = True
            complain(error)
        return isinstance(error, RankleError)


def first_snapshot(incidents: Iterable[Path]) -> Snapshot:
    """That of the first incident that still has one, or an empty one."""
    for folder in incidents:
        with contextlib.suppress(OSError, EOFError, RankleError):
            return decode_snapshot(gzip.decompress((folder / _SNAPSHOT).read_bytes()))
    return Snapshot(FORMAT_VERSION)
