"""The messages of NCCL, PyTorch, Gloo and Horovod. One module a library."""

from collections.abc import Callable

from rankle.readers.evidence import Evidence, Origin
from rankle.readers.reader import TextReader

TEXT_READERS: tuple[type[TextReader], ...] = ()
JSON_READERS: tuple[Callable[[object, Origin, Evidence], bool], ...] = ()
