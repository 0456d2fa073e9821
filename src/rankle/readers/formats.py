"""The list of readers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rankle.frameworks.sanitizers import readers as sanitizer
from rankle.frameworks.torch.readers import recorder as flight_recorder
from rankle.readers import library_logs
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.exits import ExitReader
from rankle.readers.prefixes import labelled_ranks
from rankle.readers.python_traceback import TracebackReader
from rankle.readers.reader import TextReader
from rankle.readers.stacks import py_spy
from rankle.readers.stacks.faulthandler import FaulthandlerReader
from rankle.readers.stacks.gdb import GdbReader
from rankle.readers.stacks.pystack import PystackReader

TEXT_READERS: tuple[type[TextReader], ...] = (
    GdbReader,
    py_spy.PySpyReader,
    PystackReader,
    FaulthandlerReader,
    TracebackReader,
    ExitReader,
    *library_logs.TEXT_READERS,
    sanitizer.RaceReader,
)
JSON_READERS: tuple[Callable[[object, Origin, Evidence], bool], ...] = (
    flight_recorder.read_json,
    py_spy.read_json,
    *library_logs.JSON_READERS,
)
"""Each returns whether the document was of its kind."""

_DOCUMENT_KEYS = (
    *(b'"profiling_name"', b'"pg_config"', b'"pg_status"', b'"comm_lib_version"'),
    *(b'"owns_gil"', b'"communicators"'),
)


def may_be_document(head: bytes) -> bool:
    return any(key in head for key in _DOCUMENT_KEYS)


def origins_for(origin: Origin, lines_above: Sequence[str]) -> list[Origin]:
    return [replace(origin, rank=rank) for rank in labelled_ranks(lines_above) or ()] or [origin]
