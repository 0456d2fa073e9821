"""Dumps of PyTorch's Flight Recorder."""

from rankle.readers.evidence import Evidence, Origin


def is_pickle(head: bytes) -> bool:
    return head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")


def read_pickle(data: bytes, origin: Origin, evidence: Evidence) -> None:
    """Raises `BadInput`."""


def read_json(document: object, origin: Origin, evidence: Evidence) -> bool:
    return False


def read_cut_json(text: str, origin: Origin, evidence: Evidence) -> bool:
    return False
