"""What an incident leaves behind: a report on the terminal, and a folder."""

import contextlib
import gzip
import io
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from rankle import storage
from rankle.knowledge import secrets
from rankle.model.errors import RankleError
from rankle.model.report import Report
from rankle.model.snapshot import FORMAT_VERSION, Snapshot
from rankle.render.json import to_json
from rankle.render.terminal import write_report

_SNAPSHOT = "snapshot.rankle"


def report_text(report: Report, *, stacks: bool = False) -> str:
    stream = io.StringIO()
    write_report(report, stream, stacks=stacks)
    return stream.getvalue()


def new_folder(parent: str, kind: str) -> Path:
    """Raises `RankleError`."""
    prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{kind}-"
    try:
        os.makedirs(parent, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
    except OSError as error:
        raise RankleError(f"could not keep the incident in {parent}: {error.strerror}") from None


def write_incident(
    folder: Path,
    snapshot: Snapshot,
    report: Report,
    output: bytes | None,
    more_files: Mapping[str, bytes] | None = None,
) -> None:
    """Raises `RankleError`."""
    files = {
        "report.txt": report_text(report, stacks=True).encode(),
        "report.json": to_json(report),
        _SNAPSHOT: storage.encode_snapshot(snapshot),
        **(more_files or {}),
    }
    if output is not None:
        files["output.log"] = secrets.mask(output.decode(errors="replace")).encode()
    try:
        with contextlib.suppress(OSError):
            folder.mkdir(exist_ok=True)
        for name, data in files.items():
            storage.write_file(folder / name, data)
    except RankleError as error:
        with contextlib.suppress(OSError):
            folder.rmdir()
        raise RankleError(f"could not keep the whole incident: {error}") from None


def keep_incident(
    parent: str,
    snapshot: Snapshot,
    report: Report,
    tail: Callable[[], bytes] | None,
    more_files: Mapping[str, bytes] | None = None,
) -> str:
    """Returns a line that says where it is, or why it is nowhere."""
    try:
        folder = new_folder(parent, report.verdict.value)
        write_incident(folder, snapshot, report, tail() if tail else None, more_files)
    except RankleError as error:
        return str(error)
    return f"the incident is in {folder}"


def first_snapshot(incidents: Iterable[Path]) -> Snapshot:
    """That of the first incident that still has one, or an empty one."""
    for folder in incidents:
        with contextlib.suppress(OSError, EOFError, RankleError):
            return storage.decode_snapshot(gzip.decompress((folder / _SNAPSHOT).read_bytes()))
    return Snapshot(FORMAT_VERSION)
