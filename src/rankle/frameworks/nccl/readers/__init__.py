"""NCCL's log, and the reports of its RAS subsystem."""

from rankle.frameworks.nccl.readers import cuda, messages, ras
from rankle.readers.reader import JsonReader

TEXT_READERS = (messages.NcclReader, ras.RasReader, cuda.CudaReader)
JSON_READERS = (JsonReader(("communicators",), ras.read_json),)
