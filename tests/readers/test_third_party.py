"""Readers in one file outside the package, found through an entry point."""

import os
import pickle
from pathlib import Path

import pytest
from jobs import run_rankle

import rankle
from rankle.model.snapshot import GapKind

pytestmark = pytest.mark.real
CRASH = (Path(__file__).parents[1] / "fixtures" / "pastes" / "throw_gdb.txt").read_text()
SMALLEST = r"""
from rankle.readers.messages import MessageReader, message

class ToyReader(MessageReader):
    messages = (message("toy.stalled", "Toy stalled", r"toy stalled on (?P<queue>\w+)"),)

TEXT_READERS = (ToyReader,)
"""
THE_REST = r"""
from rankle.readers.reader import JsonReader, PickleReader

def read(document, origin, evidence, among=1):
    evidence.add_event("toy.dump", origin, 0, "", queue=document["toy_queue"])
    return True

JSON_READERS = (JsonReader(("toy_queue",), read),)
PICKLE_READERS = (PickleReader("toy dump", read),)
LINE_PREFIXES = (r"<toy (?P<rank>\d+)> ",)
"""
FAULTS = {
    "import": "1 / 0",
    "start": "ToyReader.__init__ = lambda *_: 1 / 0",
    "line": "ToyReader.read = lambda *_: 1 / 0",
    "finish": "ToyReader.finish = lambda *_: 1 / 0",
    "trigger": "ToyReader.triggers = ('',)",
    "prefix": "LINE_PREFIXES = ('(',)",
    "json": f"{THE_REST}\nJSON_READERS = (JsonReader(('toy_queue',), lambda *_: 1 / 0),)",
}


def read_with(plugin, folder, files):
    (folder / "toy.py").write_text(plugin)
    (about := folder / "toy-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[rankle.frameworks]\ntoy = toy\n")
    for name, content in files.items():
        (folder / name).write_bytes(content)
    environment = os.environ | {"PYTHONPATH": str(folder)}
    result = run_rankle("explain", *files, "--save", "saved", cwd=folder, env=environment)
    assert (folder / "saved").exists(), result.stderr
    return rankle.load(folder / "saved")


def test_messages_prefixes_and_documents(tmp_path):
    files = {
        "log": b"<toy 1> toy stalled on a\n",
        "rank_2.json": b'{"toy_queue": "b"}',
        "rank_3": pickle.dumps({"toy_queue": "c"}),
    }
    events = read_with(SMALLEST + THE_REST, tmp_path, files).events
    assert [(event.kind, event.rank, event.fields["queue"]) for event in events] == [
        ("toy.stalled", 1, "a"),
        ("toy.dump", 2, "b"),
        ("toy.dump", 3, "c"),
    ]


@pytest.mark.parametrize("fault", FAULTS)
def test_reader_that_raises_costs_one_gap(tmp_path, fault):
    log = f'toy stalled on a\n{{"toy_queue": 1}}\ntoy stalled on b\n{CRASH}'
    snapshot = read_with(SMALLEST + FAULTS[fault], tmp_path, {"log": log.encode()})
    assert [(gap.kind, "toy" in gap.what) for gap in snapshot.gaps] == [(GapKind.PLUGIN, True)]
    assert rankle.diagnose(snapshot).findings[0].code == "uncaught-cpp-exception"
