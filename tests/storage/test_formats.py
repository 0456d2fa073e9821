"""Files of every released format still open, whole. The fixtures never change."""

import gzip
import json

from old_files import FORMATS, holds

import rankle
from rankle.storage.snapshots import encode_snapshot


def test_snapshot_of_format_1():
    file = FORMATS / "snapshot-1.rankle"
    snapshot = rankle.load(file)
    again = encode_snapshot(snapshot)
    assert holds(*(json.loads(gzip.decompress(data)) for data in (again, file.read_bytes())))
    finding = rankle.diagnose(snapshot).findings[0]
    assert (finding.code, finding.culprit_ranks) == ("gil-deadlock", (1,))
    assert finding.places[0].source.endswith("# here")
