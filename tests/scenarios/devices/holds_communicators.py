"""A rank that loads libraries, and lists communicators in them: `{library: [{field: value}]}`."""

import ctypes
import json
import struct
import sys
import time

import stage

MAGIC = 0x0280028002800280
# As the DWARF of NCCL 2.30.7 has them.
FIELDS = {
    "startMagic": (0, "Q", MAGIC),
    "commHash": (1181416, "Q", 0xFEDC000000000001),
    "rank": (1181424, "i", 0),
    "nRanks": (1181428, "i", 2),
    "nvmlDev": (1181436, "i", 1),
    "busId": (1181456, "Q", 0x1B000),
    "asyncResult": (1184292, "i", 0),
    "broadcasts": (1191576, "Q", 3),
    "allReduces": (1191608, "Q", 40),
    "endMagic": (1199736, "Q", MAGIC),
}

kept, busy = [], []
for path, communicators in json.loads(sys.argv[1]).items():
    library = ctypes.CDLL(path)
    for number, values in enumerate(communicators):
        if values.get("serves"):
            library.serve()
            continue
        kept.append(ctypes.create_string_buffer(1199744))
        for name, (offset, kind, default) in FIELDS.items():
            struct.pack_into(kind, kept[-1], offset, values.get(name, default))
        library.list(2 * number + 1, kept[-1])
        if values.get("busy"):
            busy.append(ctypes.c_uint64.from_buffer(kept[-1], FIELDS["allReduces"][0]))
stage.ready()
while True:
    for count in busy:
        count.value += 1
    time.sleep(0.01 if busy else 1000)
