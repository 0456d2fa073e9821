"""The report as JSON."""

from rankle.model.report import Report
from rankle.storage.files import encode_json


def to_json(report: Report) -> bytes:
    return encode_json(report, indent=2) + b"\n"
