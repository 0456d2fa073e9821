"""Snapshots of every released format still open, whole. The fixtures never change."""

import gzip
import json

import pytest
from old_files import FORMATS, holds

import rankle
from rankle.frameworks import horovod, torch
from rankle.model.snapshot import FORMAT_VERSION, Seen
from rankle.storage.snapshots import decode_snapshot, encode_snapshot

EVERY_FIELD = FORMATS / "snapshot-1-every-field.rankle"


def plain(data):
    return json.loads(gzip.decompress(data))


def test_every_field_of_format_1_arrives():
    old = plain(EVERY_FIELD.read_bytes())
    snapshot = decode_snapshot(json.dumps(old).encode())
    new = plain(encode_snapshot(snapshot))
    [process], [(old_process, *_)] = snapshot.processes, old["tables"]["rows"]
    [thread], [old_kind] = process.threads, old["tables"]["thread_kinds"]

    assert (old.pop("format"), new["format"]) == (1, FORMAT_VERSION)
    assert old.pop("from_files") and process.seen is Seen.MOMENT
    assert holds(new["events"], old.pop("clues"))
    count = old_process.pop("microbatches")
    assert process.details_of("torch", torch.Details).microbatches == count
    [old_set] = old_process.pop("process_sets")
    [new_set] = process.details_of("horovod", horovod.Details).process_sets
    assert [new_set.name, list(new_set.members), list(new_set.submitted)] == [*old_set.values()]
    assert old_kind["thread"].pop("mpi_traffic") and thread.traffic
    call, detail = thread.call, old_kind["thread"]["call"].pop("mpi")
    assert call.library == "mpi"
    assert [call.context, call.sends_to, call.send_tag, call.peer_inferred] == [*detail.values()]
    assert holds(new, old)


def test_real_snapshot_of_format_1():
    snapshot = rankle.load(FORMATS / "snapshot-1.rankle")
    assert all(process.seen is Seen.WATCHED for process in snapshot.processes)
    finding = rankle.diagnose(snapshot).findings[0]
    assert (finding.code, finding.culprit_ranks) == ("gil-deadlock", (1,))
    assert finding.places[0].source.endswith("# here")


def test_details_of_a_framework_that_is_not_installed_are_kept(tmp_path):
    snapshot = decode_snapshot(b'{"format": 2, "processes": [{"pid": 1, "details": {"x": [1]}}]}')
    rankle.save(snapshot, tmp_path / "again.rankle")
    assert rankle.load(tmp_path / "again.rankle").processes[0].details == {"x": [1]}


@pytest.mark.parametrize(
    "damage",
    [
        {"tables": 3},
        {"tables": {"rows": [[]]}},
        {"processes": [7]},
        {"processes": [{"history": 1}]},
    ],
)
def test_damaged_snapshot_of_format_1_is_refused(damage):
    with pytest.raises(rankle.RankleError, match="not a whole Rankle snapshot"):
        decode_snapshot(json.dumps({"format": 1, **damage}).encode())
