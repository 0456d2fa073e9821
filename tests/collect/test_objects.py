"""A job runs on while its objects are read. This process stands in for one."""

import ctypes
import struct
import sys

import pytest

from rankle.collect.cpython import contents
from rankle.collect.cpython.layout import LAYOUTS
from rankle.collect.cpython.objects import Heap
from rankle.collect.linux.memory import Memory

ENTRY_COUNT = 24 if sys.version_info >= (3, 11) else 32


def seen(value, overwritten):
    """With other words at some addresses."""

    def fetch(address, size):
        data = bytearray(ctypes.string_at(address, size))
        for place, word in overwritten.items():
            if address <= place <= address + size - 8:
                struct.pack_into("Q", data, place - address, word)
        return bytes(data)

    return Heap(Memory(fetch), LAYOUTS[sys.version_info.minor]).at(id(value))


@pytest.mark.parametrize("count", [1, 0x7F0012345678], ids=["too few", "a pointer"])
def test_dictionary_whose_table_was_freed_has_unknown_contents(count):
    table = {"first": 1001, "second": 1002}
    keys = ctypes.c_uint64.from_address(id(table) + 32).value
    assert [each.integer() for each in contents.items(seen(table, {}), 10)] == [1001, 1002]
    assert contents.items(seen(table, {keys + ENTRY_COUNT: count}), 10) is None
