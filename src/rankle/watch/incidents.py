"""What an incident leaves behind: a report on the terminal, and a folder."""

import contextlib
import io
import os
import tempfile
import time
from collections.abc import Callable, Mapping

from rankle import storage
from rankle.knowledge import secrets
from rankle.model.errors import RankleError
from rankle.model.report import Report
from rankle.model.snapshot import Snapshot
from rankle.render.json import to_json
from rankle.render.terminal import write_report


def report_text(report: Report, *, stacks: bool = False) -> str:
    stream = io.StringIO()
    write_report(report, stream, stacks=stacks)
    return stream.getvalue()


def keep_incident(
    parent: str,
    snapshot: Snapshot,
    report: Report,
    tail: Callable[[], bytes] | None,
    more_files: Mapping[str, bytes] | None = None,
) -> str:
    """Returns a line that says where it is, or why it is nowhere."""
    files = {
        "report.txt": report_text(report, stacks=True).encode(),
        "report.json": to_json(report),
        "snapshot.rankle": storage.encode_snapshot(snapshot),
        **(more_files or {}),
    }
    if tail:
        files["output.log"] = secrets.mask(tail().decode(errors="replace")).encode()
    prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{report.verdict.value}-"
    try:
        os.makedirs(parent, exist_ok=True)
        folder = os.path.abspath(tempfile.mkdtemp(prefix=prefix, dir=parent))
    except OSError as error:
        return f"could not keep the incident in {parent}: {error.strerror}"
    try:
        for name, data in files.items():
            storage.write_file(os.path.join(folder, name), data)
    except RankleError as error:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
        return f"could not keep the whole incident: {error}"
    return f"the incident is in {folder}"
