"""Nothing that is given with a saved snapshot is dropped without a word."""

import pickle
import shutil
from pathlib import Path

import pytest

import rankle

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAVED = FIXTURES / "formats" / "snapshot-1.rankle"
TRACEBACK = (FIXTURES / "pastes" / "exception_torchrun.txt").read_bytes()
CALL = {"profiling_name": "nccl:all_reduce", "collective_seq_id": 1}
UNUSED = {
    "stacks": (FIXTURES / "pastes" / "odd_rank_py_spy.txt").read_bytes(),
    "traceback": TRACEBACK,
    "dump": pickle.dumps({"entries": [CALL]}),
    "damaged snapshot": SAVED.read_bytes()[:-200],
}


@pytest.mark.parametrize("name", UNUSED)
def test_what_is_not_used_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(UNUSED[name])
    alone, both = rankle.load(SAVED), rankle.load(SAVED, tmp_path / name)
    assert both.processes == alone.processes
    assert [gap.what for gap in both.gaps[len(alone.gaps) :]] == [str(tmp_path / name)]


def test_messages_and_an_incidents_own_files_leave_no_gap(tmp_path):
    shutil.copy(SAVED, tmp_path / "snapshot.rankle")
    (tmp_path / "output.log").write_bytes(TRACEBACK)
    (tmp_path / "notes.txt").write_text("It hung again.\n")
    (tmp_path / "job.log").write_text("Unable to find address for: eth7\n")
    snapshot = rankle.load(tmp_path)
    assert snapshot.gaps == rankle.load(SAVED).gaps
    assert "gloo.interface" in {event.kind for event in snapshot.events}


@pytest.mark.parametrize(
    "content",
    [b'{"format":1,"plan":{"seed":7}}', (FIXTURES / "formats/hunt-1/hunt.json").read_bytes()],
    ids=["seed", "hunt"],
)
def test_other_json_with_a_format_is_no_snapshot(tmp_path, content):
    other, log = tmp_path / "other.json", tmp_path / "job.log"
    other.write_bytes(content)
    log.write_bytes(TRACEBACK)
    both = rankle.load(other, log)
    assert both.processes == rankle.load(log).processes
    assert [gap.what for gap in both.gaps] == [str(other)]
    assert rankle.load(other, SAVED) == rankle.load(SAVED)
    with pytest.raises(rankle.RankleError, match="no Rankle snapshot"):
        rankle.load(other)
