"""Recorder dumps of GPU jobs: both NCCL back ends, and dumps of the active entries alone."""

import pickle

import pytest
from dumps import dump, entry, explain, gist, nccl, pending

DONE = [entry("all_reduce", 1), entry("all_reduce", 2)]
C10D = "/env/torch/distributed/distributed_c10d.py"
NO_FAULT = ("inconclusive", "no-call-pending", ())


def hooked(calls):
    return [c | {"profiling_name": c["profiling_name"].replace("nccl:", "nccl2:")} for c in calls]


def exchange(name, number, state="scheduled", through=(), sequence=2):
    frames = [{"name": each, "filename": C10D, "line": 9} for each in through]
    frames.append({"name": "step", "filename": "/job/train.py", "line": 7})
    return entry(name, sequence, state, is_p2p=True, p2p_seq_id=number, frames=frames)


def save(folder, *documents):
    for rank, document in enumerate(documents):
        (folder / f"trace_{rank}").write_bytes(pickle.dumps(document))
    return explain(folder)


def status(enqueued, completed):
    return {"last_enqueued_collective": enqueued, "last_completed_collective": completed}


def active(entries, statuses, groups, size=4):
    """`statuses` is by the process's own id, and `groups` by name."""
    return dump(entries, size, first=900, groups=groups) | {"pg_status": statuses}


def test_calls_that_a_graph_captured_do_not_shift_the_numbers(tmp_path):
    def calls(*names):
        between = [exchange(name, 1, "completed", sequence=3) for name in names]
        return [entry("all_reduce", 1), *between, entry("broadcast", 4), entry("all_reduce", 5)]

    assert gist(nccl(tmp_path, calls("send 0->1"), calls("recv 1<-0"), calls())) == NO_FAULT


def test_a_ring_of_sends_after_one_collective_is_read(tmp_path):
    def calls(name):
        return [exchange(name, n, "completed", sequence=1) for n in range(13, 21)]

    report = nccl(tmp_path, calls("send 0->1"), calls("recv 1<-0"), first=13)
    assert (gist(report), report.gaps) == (NO_FAULT, ())


def test_a_counter_of_all_calls_casts_no_doubt(tmp_path):
    def document(name, *last):
        calls = [*DONE, *(exchange(name, n, "completed") for n in (1, 2, 3)), *last]
        calls = [each | {"op_id": n} for n, each in enumerate(hooked(calls))]
        return dump(calls, 2) | {"pg_status": {"0": status(len(calls) - 1, 4)}}

    report = save(tmp_path, document("send 0->1", pending("barrier", 3)), document("recv 1<-0"))
    assert (gist(report), report.gaps) == (("stall", "call-never-issued", (1,)), ())


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("all_gather_into_tensor_coalesced", "input_sizes"),
        ("reduce_scatter_tensor_coalesced", "input_sizes"),
        ("all_gather", "output_sizes"),
    ],
)
def test_sizes_that_must_agree(tmp_path, name, field):
    ranks = ([*DONE, pending(name, 3, **{field: [[size]]})] for size in (4, 8, 4))
    assert gist(nccl(tmp_path, *ranks)) == ("deadlock", "size-mismatch", (1,))


def test_an_uneven_all_gather_is_no_mismatch(tmp_path):
    def calls(size):
        return [entry("all_gather", 1, input_sizes=[[size]], output_sizes=[[4], [8]])]

    assert gist(nccl(tmp_path, calls(4), calls(8))) == NO_FAULT


def test_groups_in_opposite_orders_on_the_newer_backend(tmp_path):
    calls = hooked([pending("all_reduce", 1, group=name) for name in "12"])
    report = nccl(tmp_path, calls, calls[::-1], groups={"1": [0, 1], "2": [0, 1]})
    assert gist(report) == ("deadlock", "group-order", (0, 1))


@pytest.mark.parametrize("backend", [list, hooked])
@pytest.mark.parametrize("first", [0, 500])
def test_both_ranks_receive_first(tmp_path, backend, first):
    def calls(me, you):
        receive = exchange(f"recv {me}<-{you}", 1, through=("irecv", "recv"))
        return backend(
            [*DONE, receive, exchange(f"send {me}->{you}", 2, through=("isend", "send"))]
        )

    report = nccl(tmp_path, calls(0, 1), calls(1, 0), first=first)
    assert gist(report) == ("deadlock", "send-receive-cycle", (0, 1))


@pytest.mark.parametrize("has_frames", [True, False])
def test_the_parts_of_a_batch_do_not_wait_for_each_other(tmp_path, has_frames):
    def calls(me, you):
        parts = (f"recv {me}<-{you}", "irecv"), (f"send {me}->{you}", "isend")
        batch = [
            exchange(name, n, through=(inner, "batch_isend_irecv"))
            for n, (name, inner) in enumerate(parts, 1)
        ]
        return hooked([each if has_frames else each | {"frames": []} for each in batch])

    assert gist(nccl(tmp_path, calls(0, 1), calls(1, 0))) == ("inconclusive", "call-under-way", ())


def test_the_gpu_that_has_not_started_a_call(tmp_path):
    ranks = ([*DONE, entry("all_reduce", 3, s)] for s in ("started", "scheduled", "started"))
    assert gist(nccl(tmp_path, *ranks)) == ("stall", "device-behind", (1,))


def test_a_call_that_left_a_full_ring_is_not_taken_for_finished(tmp_path):
    def calls(first):
        return [pending("all_reduce", number) for number in range(first, first + 3)]

    assert gist(nccl(tmp_path, calls(20), calls(5), calls(20), first=30))[2] == ()


TENSOR = {"7": [0, 1], "8": [2, 3], "12": [0, 1, 2, 3]}


def in_expert_group(rank, calls, tensor, expert):
    groups = {name: ranks for name, ranks in TENSOR.items() if rank in ranks}
    ids = {"7": 2, "8": 2, "12": 5}
    entries = [pending(name, n, group=group, pg_id=ids[group]) for name, n, group in calls]
    return active(entries, {"0": status(9000, 9000), "2": tensor, "5": expert}, groups)


def waiter(rank):
    return in_expert_group(rank, [("all_to_all", 41, "12")], status(80, 80), status(41, 40))


def test_active_entries_show_a_gpu_that_stopped(tmp_path):
    calls = [("all_gather", 79, "8"), ("all_reduce", 80, "8")]
    stopped = in_expert_group(3, calls, status(80, 78), status(40, 40))
    report = save(tmp_path, waiter(0), waiter(1), waiter(2), stopped)
    assert gist(report) == ("stall", "device-behind", (3,))
    assert report.findings[0].waiting_ranks == (0, 1, 2)


@pytest.mark.parametrize(("counter", "culprits"), [(40, (1,)), (3, ()), (7000, ())])
def test_counters_alone_show_a_host_that_stopped_if_they_fit(tmp_path, counter, culprits):
    stopped = in_expert_group(1, [], status(80, 80), status(counter, counter))
    assert gist(save(tmp_path, waiter(0), stopped, waiter(2), waiter(3)))[2] == culprits
