"""Works out a blocked thread's frame pointer, which /proc does not show, from its code.

On x86-64 a function that keeps one begins `push %rbp; mov %rsp,%rbp`, pushes other registers and
makes room with `sub $N,%rsp`. That gives the distance from the stack pointer, unless the function
calls `alloca`.
"""

import re

from rankle.collect.linux.machine import MACHINE
from rankle.collect.linux.memory import Memory
from rankle.collect.native.binaries import AddressSpace

FRAME_POINTER = 6
_BREGX = 0x92
_SETS_POINTER = b"\x48\x89\xe5"
_MAKES_ROOM = re.compile(rb"\x48\x83\xec([\x00-\x7f])|\x48\x81\xec(...\x00)", re.DOTALL)
_PROLOGUE_BYTES = 96
_MOST_ROWS = 64
_MOST_ARGUMENT_BYTES = 64


def candidates(address: int, stack_pointer: int, space: AddressSpace, memory: Memory) -> list[int]:
    """What it may be in the function at `address`, likeliest first. Unwinding must confirm one."""
    mapping = space.mapping_at(address)
    if MACHINE.name != "x86_64" or not (mapping and (loaded := space.load(mapping))):
        return []
    binary, bias = loaded
    rule = binary.rule_at(address - bias)
    if not rule or rule.frame_address != ((_BREGX, FRAME_POINTER, 16),):
        return []
    pushed = 8 * (len(rule.saved) - 2)  # All but the return address and the pointer itself.
    at = address - bias
    for _ in range(_MOST_ROWS):
        if not (row := binary.rule_at(at)):
            break
        if row.frame_address == ((_BREGX, MACHINE.stack_pointer, 16),):
            start = row.extent.stop + bias - len(_SETS_POINTER)
            code = memory.fetch(start, max(0, min(_PROLOGUE_BYTES, address - start)))
            if not code.startswith(_SETS_POINTER):
                break
            room = _MAKES_ROOM.search(code)
            size = int.from_bytes(room[1] or room[2], "little") if room else 0
            # Arguments that did not fit in registers were pushed for the call that it is in.
            extras = range(0, _MOST_ARGUMENT_BYTES + 1, 8)
            return [stack_pointer + pushed + size + extra for extra in extras]
        at = row.extent.start - 1
    return []
