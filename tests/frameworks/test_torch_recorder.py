"""Recorders laid out by hand in a block of memory, as each release has them."""

import struct
from types import SimpleNamespace

import pytest

from rankle.collect.linux.memory import Memory
from rankle.frameworks.torch.probe import layout
from rankle.frameworks.torch.probe.history import HistoryReader
from rankle.frameworks.torch.probe.recorder import Recorder, Recorders, UnknownRecorder
from rankle.watch.detect.call_log import CallLog

TARGET = SimpleNamespace(interpreter=None, pid=0)
RECORDER, ENTRIES, TEXTS = 0x1000, 0x2000, 0x20000


class Ring:
    def __init__(self, shape=layout.ENTRY_LAYOUTS[0], capacity=8):
        self.shape, self.capacity, self.data = shape, capacity, bytearray(0x40000)
        self.held = self.following = self.issued = self.epoch = 0
        self.text_at = TEXTS

    def put(self, address, *words):
        struct.pack_into(f"<{len(words)}Q", self.data, address, *words)

    def text(self, address, text):
        self.text_at += 128
        self.put(self.text_at - 24, len(text))
        self.data[self.text_at : self.text_at + len(text)] = text.encode()
        self.put(address, self.text_at, *[len(text)] * (not self.shape.old_strings))

    def record(self, name, sequence, *, exchange=0, retired=True, instance=0, event=True):
        shape, index = self.shape, self.held
        if self.held < self.capacity:
            self.held += 1
        else:
            index, self.following = self.following, (self.following + 1) % self.capacity
        at = ENTRIES + index * shape.size
        self.put(at, self.issued, self.epoch)
        self.put(at + shape.instance, instance)
        self.text(at + shape.group, "0")
        self.put(at + shape.sequence, sequence, exchange)
        self.text(at + shape.name, name)
        self.put(at + shape.end_event, event and not retired)
        self.put(at + shape.created, self.text_at)
        self.data[at + shape.is_p2p] = name.partition(":")[2].startswith(("send", "recv"))
        self.data[at + shape.retired] = retired
        self.issued += 1

    def reset(self):
        self.issued, self.epoch = 0, self.epoch + 1

    def memory(self):
        self.put(RECORDER + layout.ENTRIES, ENTRIES, ENTRIES + self.held * self.shape.size)
        self.put(RECORDER + layout.CAPACITY, self.capacity, self.following, self.issued, self.epoch)
        return Memory(lambda address, size: bytes(self.data[address : address + size]))

    def recorders(self):
        return [Recorder(self.memory(), RECORDER)]

    def history(self):
        return HistoryReader().history(TARGET, self.recorders(), lambda _: (), {})


def gist(calls):
    return [(call.operation, call.sequence, call.finished) for call in calls]


@pytest.mark.parametrize("shape", layout.ENTRY_LAYOUTS, ids=lambda shape: str(shape.size))
@pytest.mark.parametrize("count", [3, 8, 11])
def test_each_layout_is_read_in_order(shape, count):
    ring = Ring(shape)
    for number in range(1, count + 1):
        ring.record("nccl:all_reduce", number, retired=number < count)
    history = ring.history()
    assert [call.sequence for call in history.calls] == list(range(1, count + 1))[-8:]
    assert (history.wrapped, history.calls[-1].finished) == (count > 8, False)


@pytest.mark.parametrize("before", [1, 6, 8, 13])
@pytest.mark.parametrize("after", [0, 1, 3, 10])
def test_a_reset_leaves_only_the_later_calls(before, after):
    ring = Ring()
    for number in range(1, before + after + 1):
        ring.record("nccl2:all_reduce", number)
        if number == before:
            ring.reset()
    history = ring.history()
    assert [call.sequence for call in history.calls] == [*range(before + 1, before + after + 1)][
        -8:
    ]
    assert history.wrapped


def test_an_unknown_size_of_entry_is_refused(monkeypatch):
    ring = Ring()
    ring.record("gloo:barrier", 1)
    monkeypatch.setattr(layout, "ENTRY_LAYOUTS", layout.ENTRY_LAYOUTS[1:])
    with pytest.raises(UnknownRecorder):
        ring.history()


def test_the_newer_backend_is_found_in_the_registry():
    ring, registry, node = Ring(), 0x100, 0x200
    ring.put(registry + 16, node, 1)
    ring.put(node + 40, RECORDER)
    space = SimpleNamespace(
        libraries=lambda _: ["library"],
        symbol=lambda _, name: registry if name == layout.REGISTRY[1] else None,
    )
    assert [each.address for each in Recorders(space).now(ring.memory())] == [RECORDER]


def test_the_entry_that_closes_a_batch_is_no_collective():
    ring = Ring()
    ring.record("nccl:all_reduce", 1)
    for name in ("send 0->1", "recv 0<-1"):
        ring.record(f"nccl:{name}", 1, exchange=1, retired=False, event=False)
    ring.record("nccl:coalesced", 1, exchange=1)
    assert gist(ring.history().calls) == [
        ("all_reduce", 1, True),
        ("send to rank 1", 1, True),
        ("recv from rank 1", 1, True),
    ]
    new = HistoryReader().new_calls(TARGET, ring.recorders(), 10)
    assert gist(call for _, call in new.calls) == [("all_reduce", 1, True)]


def test_calls_that_moved_while_they_were_read_are_not_lost():
    ring, reader, log = Ring(), HistoryReader(), CallLog()
    ring.record("gloo:barrier", 1, instance=4)
    ring.record("gloo:barrier", 1, instance=9)
    ring.data[ring.text_at] = 0
    assert log.add(reader.new_calls(TARGET, ring.recorders(), 10)) == []
    ring.data[ring.text_at] = ord("g")
    assert [n for n, _ in log.add(reader.new_calls(TARGET, ring.recorders(), 10))] == [0, 1]
    assert not log.has_skipped


def test_sampling_admits_that_its_count_of_groups_may_be_short():
    ring, log = Ring(), CallLog()
    for instance in (4, 9, 11):
        ring.record("gloo:barrier", 1, instance=instance)
    [_, (_, call)] = log.add(HistoryReader().new_calls(TARGET, ring.recorders(), 2))
    assert log.has_skipped
    assert log.renewals(call) == 1
