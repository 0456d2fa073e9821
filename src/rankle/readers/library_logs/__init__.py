"""The messages of NCCL, PyTorch, Gloo and Horovod. One module a library."""

from collections.abc import Callable

from rankle.readers.evidence import Evidence, Origin
from rankle.readers.library_logs import extensions, gloo, horovod, nccl, pytorch, ras, watchdog
from rankle.readers.reader import TextReader

TEXT_READERS: tuple[type[TextReader], ...] = (
    nccl.NcclReader,
    ras.RasReader,
    watchdog.WatchdogReader,
    pytorch.TorchReader,
    pytorch.FingerprintReader,
    extensions.BuildReader,
    gloo.GlooReader,
    horovod.HorovodReader,
    horovod.StallReader,
    horovod.TraceReader,
)
JSON_READERS: tuple[Callable[[object, Origin, Evidence], bool], ...] = (ras.read_json,)
