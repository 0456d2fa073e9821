"""Flight Recorder dumps: Gloo's from a real job, NCCL's built here."""

import contextlib
import json
import pickle
import shutil
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jobs
import pytest
from dumps import dump, entry, explain, gist, nccl, pending
from hypothesis import given, settings
from hypothesis import strategies as st

import rankle
from rankle.frameworks.torch.readers import recorder as flight_recorder
from rankle.readers.evidence import Evidence, Origin
from rankle.readers.files.pickles import load_plain
from rankle.readers.reader import BadInput
from rankle.render.json import to_json
from rankle.storage.snapshots import encode_snapshot

FORMATS = ("pickle", "json")


@pytest.fixture(scope="module")
def gloo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gloo")
    with jobs.Job(jobs.torchrun("dumping", ranks=3), folder) as job:
        job.wait_ready(3)
    return folder


DONE = [entry("all_reduce", 1), entry("all_reduce", 2)]
WAITING = [*DONE, pending("all_reduce", 3)]


@pytest.mark.real
@pytest.mark.parametrize("kind", FORMATS)
def test_real_mismatch(gloo, kind):
    report = explain(gloo / f"mismatch-{kind}")
    assert gist(report)[1:] == ("collective-mismatch", (1,))
    assert report.summary == "rank 1 calls `barrier` where ranks 0, 2 call `all_reduce`"


@pytest.mark.real
@pytest.mark.parametrize("kind", FORMATS)
def test_real_rank_that_never_issued_the_call(gloo, kind):
    report = explain(gloo / f"absent-{kind}")
    assert gist(report) == ("stall", "call-never-issued", (1,))
    assert report.findings[0].waiting_ranks == (0, 2)
    assert len(report.findings) == 1
    if kind == "pickle":
        place = report.findings[0].places[0]
        lines = jobs.program("dumping.py").read_text().splitlines()
        assert lines[place.line - 1].endswith("# here")


@pytest.mark.real
@pytest.mark.parametrize("kind", FORMATS)
def test_real_job_with_nothing_pending(gloo, kind):
    snapshot = rankle.load(gloo / f"finished-{kind}")
    assert gist(rankle.diagnose(snapshot)) == ("inconclusive", "no-call-pending", ())
    assert snapshot.world_size == 3
    assert {c.dtypes for c in snapshot.processes[0].history.calls} == {("float32",), ("bfloat16",)}


@pytest.mark.real
@pytest.mark.parametrize("kind", FORMATS)
def test_a_dump_cut_anywhere_never_gets_its_rank_blamed(gloo, kind, tmp_path):
    folder = shutil.copytree(gloo / f"absent-{kind}", tmp_path / "dumps")
    data, salvaged = (folder / "trace_2").read_bytes(), set()
    for length in range(1, len(data), 23):
        (folder / "trace_2").write_bytes(data[:length])
        snapshot = rankle.load(folder)
        report = rankle.diagnose(snapshot)
        assert {r for each in report.findings for r in each.culprit_ranks} == {1}, length
        assert any(gap.what.endswith("trace_2") for gap in report.gaps), length
        salvaged |= {len(p.history.calls) for p in snapshot.processes if p.rank == 2}
    assert salvaged >= {1, 2, 3, 4, 5, 6}


def test_a_missing_dump_is_only_a_possible_suspect(tmp_path):
    report = nccl(tmp_path, WAITING, None, WAITING, WAITING)
    assert gist(report) == ("inconclusive", "dump-missing", (1,))
    assert report.findings[0].certainty == "possible"
    assert [gap.what for gap in report.gaps] == ["rank 1"]


def test_one_dump_of_many_names_nobody(tmp_path):
    assert gist(nccl(tmp_path, WAITING, None, None, None))[2] == ()


def test_a_missing_dump_is_no_suspect_beside_a_rank_that_is_behind(tmp_path):
    assert gist(nccl(tmp_path, WAITING, None, DONE, WAITING))[2] == (2,)


def test_an_older_dump_is_not_blamed(tmp_path):
    report = nccl(tmp_path, WAITING, DONE[:1], WAITING)
    assert report.verdict == "inconclusive"
    assert any("rank 1 seems older" in note for note in report.notes)


def test_a_call_that_ended_on_all_ranks_but_one_may_have_timed_out(tmp_path):
    report = nccl(tmp_path, DONE, DONE[:1], DONE)
    assert gist(report) == ("stall", "call-never-issued", (1,))
    assert report.findings[0].certainty == "possible"


def test_a_call_that_nccl_gave_up_on_is_unfinished(tmp_path):
    gave_up = [*DONE, pending("all_reduce", 3, retired=True)]
    report = nccl(tmp_path, gave_up, DONE, gave_up)
    assert (report.findings[0].certainty, gist(report)[2]) == ("likely", (1,))


def test_wrapped_rings_are_lined_up_by_sequence_number(tmp_path):
    def ring(start, size):
        done = [entry("all_reduce", n) for n in range(start, 900)]
        return [*done, pending("all_reduce", 900, input_sizes=[[size]])]

    report = nccl(tmp_path, ring(600, 8), ring(890, 8), ring(700, 9), first=500)
    assert gist(report) == ("deadlock", "size-mismatch", (2,))
    assert "float16 [9]" in report.summary


def test_a_group_that_has_left_the_ring_is_unknown(tmp_path):
    waiter = [*DONE, pending("broadcast", 5, group="1")]
    report = nccl(tmp_path, waiter, DONE, first=50, groups={"1": [0, 1]})
    assert gist(report) == ("inconclusive", "dump-missing", ())


def test_waits_are_followed_across_groups(tmp_path):
    in_pair = [*DONE, pending("all_gather", 1, group="1")]
    report = nccl(tmp_path, WAITING, in_pair, DONE, groups={"1": [1, 2]})
    assert gist(report) == ("stall", "call-never-issued", (2,))
    assert report.findings[0].waiting_ranks == (0, 1)


@pytest.mark.parametrize("queued", [1, 2])
def test_groups_in_opposite_orders(tmp_path, queued):
    calls = [pending("all_reduce", 1, group="1"), pending("all_reduce", 1, group="2")]
    groups = {"1": [0, 1], "2": [0, 1]}
    report = nccl(tmp_path, calls[:queued], calls[::-1][:queued], groups=groups)
    assert gist(report) == ("deadlock", "group-order", (0, 1))
    assert len(report.findings) == 1


def test_receives_that_wait_for_each_other_use_global_ranks(tmp_path):
    def receive(name):
        return [pending(name, 0, group="1", is_p2p=True, p2p_seq_id=1)]

    ranks = DONE, DONE + receive("recv 0<-1"), DONE + receive("recv 1<-0")
    report = nccl(tmp_path, *ranks, groups={"1": [1, 2]})
    assert gist(report) == ("deadlock", "send-receive-cycle", (1, 2))


def test_a_batch_has_the_state_of_its_closing_entry(tmp_path):
    def batch(*names):
        parts = [pending(name, 2, is_p2p=True, p2p_seq_id=1) for name in names]
        return [*DONE, *parts, entry("coalesced", 2, p2p_seq_id=1)]

    report = nccl(tmp_path, batch("send 0->1", "recv 0<-1"), batch("recv 1<-0", "send 1->0"))
    assert gist(report) == ("inconclusive", "no-call-pending", ())


def test_old_dumps_that_count_sends_among_collectives_still_match(tmp_path):
    def old(*names):
        return [
            {"seq_id": n + 1, "pg_id": 0, "profiling_name": f"nccl:{name}", "state": "completed"}
            for n, name in enumerate(names)
        ]

    ranks = [old(*first, "broadcast", "all_reduce") for first in (["send 0->1"], ["recv 1<-0"], [])]
    assert gist(nccl(tmp_path, *ranks)) == ("inconclusive", "no-call-pending", ())


def test_a_recorder_that_was_off_blames_nobody(tmp_path):
    report = nccl(tmp_path, WAITING, [], WAITING)
    assert gist(report)[2] == ()
    assert "TORCH_FR_BUFFER_SIZE" in report.gaps[0].help


def test_a_pickle_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for protocol in (2, 4):
        with pytest.raises(BadInput, match="would run code"):
            load_plain(pickle.dumps({"entries": [Payload()]}, protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "body",
    [
        b"Nr\xff\xff\xff\x7f" + b"N" * 20 + b".",
        b"})q\x00" + b"h\x00\x86q\x00" * 200 + b"Ns.",
        b"})" + b"\x85" * 200_000 + b"Ns.",
        b"\x96" + (1 << 40).to_bytes(8, "little") + b".",
        b"]" * 4_000_000 + b".",
    ],
    ids=["huge memo", "doubling key", "deep key", "huge length", "many lists"],
)
def test_a_hostile_pickle_is_refused_quickly(body):
    tracemalloc.start()
    started = time.process_time()
    try:
        with pytest.raises(BadInput):
            load_plain(b"\x80\x02" + body)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    assert time.process_time() - started < 10


def read_pickle(data, origin, evidence):
    flight_recorder.read_pickled(load_plain(data), origin, evidence, 1)


def survives(read):
    evidence = Evidence()
    flight_recorder.read_json(
        json.loads(json.dumps(dump(WAITING, 2))), Origin("rank_0", 0), evidence
    )
    with contextlib.suppress(BadInput):
        read(Origin("rank_1", 1), evidence)
    encode_snapshot(evidence.snapshot())
    rankle.diagnose(evidence.snapshot())


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=4) | st.just("\ud800:send 0->9"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("ranks"), inner),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.sampled_from([*WAITING[0], "record_id", "pg_config", "pg_status", "entries"]), VALUES)
def test_any_value_in_any_field(name, value):
    document = dump([*DONE, WAITING[-1]], 2)
    (document if name in (*document, "pg_status") else document["entries"][-1])[name] = value
    survives(lambda *to: read_pickle(pickle.dumps(document), *to))


@settings(max_examples=300)
@given(st.integers(2, 700), st.binary(max_size=6), st.integers(0, 900))
def test_any_damage(at, noise, removed):
    def damaged(data):
        return data[:at] + noise + data[at + removed :]

    document = dump(WAITING, 2)
    survives(lambda *to: read_pickle(damaged(pickle.dumps(document, 2)), *to))
    text = damaged(json.dumps(document).encode()).decode(errors="replace")
    survives(lambda *to: flight_recorder.read_cut_json(text, *to))


@pytest.mark.real
@pytest.mark.parametrize(
    "spoiler", [b"", b"\x80\x02cos\nabort\n)R.", b"\x80\x02]r\xff\xff\xff\x7f."]
)
def test_many_dumps_read_in_parallel_give_what_one_by_one_does(tmp_path, spoiler):
    done = [entry("all_reduce", n) for n in range(1, 200)]
    ranks = [[*done, pending("broadcast" if r == 7 else "all_reduce", 200)] for r in range(40)]
    (tmp_path / "spoiler").write_bytes(spoiler)
    nccl(tmp_path, *ranks)
    # With a second thread it cannot fork.
    with ThreadPoolExecutor(1) as pool:
        one_by_one = pool.submit(explain, tmp_path).result()
    result = jobs.run_rankle("explain", tmp_path, "--json", "-")
    assert result.stdout.encode() == to_json(one_by_one)
    assert gist(one_by_one) == ("deadlock", "collective-mismatch", (7,))
    assert [gap.what for gap in one_by_one.gaps] == [str(tmp_path / "spoiler")]
