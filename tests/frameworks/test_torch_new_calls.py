"""Following a recorder that changes while it is read."""

from types import SimpleNamespace

from rankle.collect.linux.memory import Memory, Unreadable
from rankle.frameworks.torch.probe import recorder
from rankle.frameworks.torch.probe.new_calls import CallReader
from rankle.model.snapshot import Collective

TARGET = SimpleNamespace(recorders=[1], memory=Memory(lambda *_: b""), interpreter=None)


def reading(monkeypatch, instances):
    """A recorder that holds the first call of each of several groups of one name."""
    calls = [recorder.Recorded(Collective("0", 1, "barrier"), each, b"") for each in instances]

    def read_latest(memory, pointer, since, most):
        return len(calls), calls[since:][-most:]

    monkeypatch.setattr(recorder, "read_latest", read_latest)


def test_calls_that_moved_while_they_were_read_are_not_lost(monkeypatch):
    def moved(*_):
        raise Unreadable

    reader = CallReader()
    monkeypatch.setattr(recorder, "read_latest", moved)
    assert reader.read(TARGET, 10) == []
    reading(monkeypatch, [4, 9])
    assert [renewals for renewals, _ in reader.read(TARGET, 10)] == [0, 1]
    assert not reader.has_skipped


def test_sampling_admits_that_its_count_of_groups_may_be_short(monkeypatch):
    reader = CallReader()
    reading(monkeypatch, [4, 9, 11])
    [_, (_, call)] = reader.read(TARGET, 2)
    assert reader.has_skipped
    assert reader.renewals(call) == 1
