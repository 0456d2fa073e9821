"""The report as JSON."""

import msgspec

from rankle.model.report import Report


def to_json(report: Report) -> bytes:
    return msgspec.json.format(msgspec.json.encode(report), indent=2) + b"\n"
