"""Core files."""

from rankle.model.errors import RankleError
from rankle.model.snapshot import Process


def read_core(path: str) -> Process:
    """Raises `RankleError`, with words that can follow the file's name."""
    raise RankleError("is a core file")
