"""Following a recorder that changes while it is read."""

from types import SimpleNamespace

from rankle.collect.linux.memory import Memory, Unreadable
from rankle.frameworks.torch.probe import recorder
from rankle.frameworks.torch.probe.new_calls import CallReader
from rankle.model.snapshot import Collective
from rankle.watch.detect.call_log import CallLog

TARGET = SimpleNamespace(memory=Memory(lambda *_: b""), interpreter=None)


def reading(monkeypatch, instances):
    """A recorder that holds the first call of each of several groups of one name."""
    calls = [recorder.Recorded(Collective("0", 1, "barrier"), each, b"") for each in instances]

    def read_latest(memory, pointer, since, most):
        return len(calls), calls[since:][-most:]

    monkeypatch.setattr(recorder, "read_latest", read_latest)


def test_calls_that_moved_while_they_were_read_are_not_lost(monkeypatch):
    def moved(*_):
        raise Unreadable

    reader, log = CallReader(), CallLog()
    monkeypatch.setattr(recorder, "read_latest", moved)
    assert log.add(reader.read(TARGET, [1], 10)) == []
    reading(monkeypatch, [4, 9])
    assert [renewals for renewals, _ in log.add(reader.read(TARGET, [1], 10))] == [0, 1]
    assert not log.has_skipped


def test_sampling_admits_that_its_count_of_groups_may_be_short(monkeypatch):
    reader, log = CallReader(), CallLog()
    reading(monkeypatch, [4, 9, 11])
    [_, (_, call)] = log.add(reader.read(TARGET, [1], 2))
    assert log.has_skipped
    assert log.renewals(call) == 1
