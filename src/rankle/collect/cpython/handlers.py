"""The Python functions that handle a process's signals.

`Handlers` in Modules/signalmodule.c has a flag and an object for each signal. It has no symbol in
a stripped interpreter, so it is found by its shape: the C library keeps signals 32 and 33 for
itself, which makes those `None`, and SIGKILL and SIGSTOP always have their default.
"""

import signal
import struct
from collections.abc import Mapping, Sequence

from rankle.collect.cpython.objects import Object
from rankle.collect.linux.procfs import Mapping as Region

_ENTRY = struct.Struct("<8xQ")
_SIGNALS, _FIRST_RESERVED = 65, 32
_LARGEST_DATA = 8 << 20


def python_handlers(
    modules: Mapping[str, Object], regions: Sequence[Region]
) -> dict[int, Object] | None:
    """By signal. None if the table cannot be found."""
    if "_signal" not in modules or "builtins" not in modules:
        return None
    default, none = modules["_signal"].attribute("SIG_DFL"), modules["builtins"].attribute("None")
    # The table lies in the zeroed data, which follows the data that holds `None`.
    start = next((each.start for each in regions if each.start <= none.address < each.end), 0)
    data = none.heap.memory.fetch(start, _LARGEST_DATA)
    at = -1
    while (at := data.find(_ENTRY.pack(none.address) * 2, at + 1)) >= 0:
        first = at - _FIRST_RESERVED * _ENTRY.size
        table = data[max(first, 0) : first + _SIGNALS * _ENTRY.size]
        if len(table) < _SIGNALS * _ENTRY.size:
            continue
        found = [none.heap.at(address) for (address,) in _ENTRY.iter_unpack(table)]
        if found[signal.SIGKILL].address == found[signal.SIGSTOP].address == default.address:
            return {n: each for n, each in enumerate(found) if each and each.integer() is None}
    return None
