"""The messages of NCCL, PyTorch, Gloo and Horovod. One module a library."""

from collections.abc import Callable

from rankle.frameworks.gloo import readers as gloo
from rankle.frameworks.horovod import readers as horovod
from rankle.frameworks.nccl.readers import messages as nccl
from rankle.frameworks.nccl.readers import ras
from rankle.frameworks.torch.readers import extensions, watchdog
from rankle.frameworks.torch.readers import messages as pytorch
from rankle.readers.evidence import Evidence, Origin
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
