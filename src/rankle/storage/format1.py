"""Brings a snapshot of format 1 up to format 2, as plain JSON data."""

import re
from typing import Any

Json = dict[str, Any]


def migrated(snapshot: Json) -> Json:
    """Raises `LookupError`, `TypeError` or `AttributeError` if it has another shape."""
    tables = snapshot.get("tables") or {"rows": [], "thread_kinds": [], "calls": []}
    from_files = snapshot.pop("from_files", False)
    for process in snapshot.get("processes", ()):
        _process(process, process.get("threads"), from_files=from_files)
        for thread in process.get("threads", ()):
            _thread(thread)
    for process, threads, *_ in tables["rows"]:
        _process(process, threads, from_files=from_files)
    for kind in tables["thread_kinds"]:
        _thread(kind["thread"])
    for call in tables["calls"]:
        _call(call)
    return snapshot | {"format": 2, "events": snapshot.pop("clues", [])}


def _process(process: Json, threads: object, *, from_files: bool) -> None:
    if from_files or process.get("source"):
        process["seen"] = "moment" if threads or process.get("history") is not None else "messages"
    for call in (process.get("history") or {}).get("calls", ()):
        _call(call)
    for framework, name in (("torch", "microbatches"), ("horovod", "process_sets")):
        if value := process.pop(name, None):
            process.setdefault("details", {})[framework] = {name: value}


def _call(call: Json) -> None:
    if peer := re.fullmatch(r"(?:send to|recv from) rank ([0-9]{1,8})", call["operation"]):
        call["peer"] = int(peer[1])


def _thread(thread: Json) -> None:
    thread["traffic"] = thread.pop("mpi_traffic", False)
    if (mpi := (thread.get("call") or {}).pop("mpi", None)) is not None:
        thread["call"] |= {"library": "mpi", "context": mpi.pop("communicator", None), **mpi}
