"""Whose fault a failure is, and which hosts to keep off: from logs, and from what nodes say."""

import pytest
from logs import (
    CRASH,
    answer,
    explain,
    joins,
    loses,
    raises,
    steps,
    times_out,
    torchrun_says,
    traceback,
)

TWO_HOSTS = [*joins(0, "n1", 2), *joins(1, "n2", 2), *steps()]
THREE_HOSTS = [x for r in range(3) for x in joins(r, f"n{r + 1}", 3, address=f"10.0.0.{r + 1}")]
CUDA = "RuntimeError: CUDA error: "
LAUNCH_FAILURE = [*TWO_HOSTS, *raises(1, CUDA + "unspecified launch failure"), *times_out(0)]
SIGNALLED = "W0302 10:10:00.100000 90 torch/distributed/api.py:719] Received {} death signal"
KILLED = [*steps(), *loses(0), *torchrun_says({1: -9, 0: 1})]
KILLER = "Memory cgroup out of memory: Killed process {} (python) total-vm:9kB, anon-rss:8388608kB"
WORKER = "RuntimeError: DataLoader worker (pid 77) is killed by signal: "


def kernel(text, host="n2", when="Mar  2 10:10:00"):
    return [f"{when} {host} kernel: {text}"]


def xid(number, rest="pid=501, name=python, Ch 08", bus="0000:17:00", **where):
    return kernel(f"NVRM: Xid (PCI:{bus}): {number}, {rest}", **where)


def cancelled(why):
    return [f"slurmstepd: error: *** JOB 4410 ON n1 CANCELLED AT 2026-03-02T10:30:00{why} ***"]


def warns(rank, text):
    return [f"n{rank + 1}:{500 + rank}:950 [0] net_ib.cc:99 NCCL WARN {text}"]


def no_answer(rank, peer):
    return warns(rank, f"NET/IB : Got completion from peer 10.0.0.{peer + 1}<41> with status=12 x")


def gpu_memory(asked="2.00 GiB", free="1.00 GiB", others="", used=78, cached="100.00 MiB"):
    return raises(
        0,
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {asked}. GPU 0 has a total "
        f"capacity of 79.00 GiB of which {free} is free. {others}Including non-PyTorch memory, "
        f"this process has {used}.00 GiB memory in use. Of the allocated memory 40.00 GiB is "
        f"allocated by PyTorch, and {cached} is reserved by PyTorch but unallocated.",
    )


def pod(reason, *more):
    return ["Name:    fit-1", "Node:    n2/10.0.0.2", f"      Reason:    {reason}", *more]


# The log, what lies beside it, then the culprits, the blame, the hosts to exclude, and some words.
CASES = {
    "ECC": (
        [
            *TWO_HOSTS,
            *raises(0, CUDA + "unspecified launch failure"),
            *raises(1, CUDA + "uncorrectable ECC error encountered"),
        ],
        [],
        [1],
        "hardware",
        ["n2"],
        "only where the error surfaced",
    ),
    "ECC, in a watchdog's line alone": (
        [
            *TWO_HOSTS,
            "[rank1]:[E302 10:10:00.1 P.cpp:9] watchdog thread terminated with exception: "
            "CUDA error: uncorrectable ECC error encountered",
            *times_out(0),
        ],
        [],
        [1],
        "hardware",
        ["n2"],
        "ECC",
    ),
    "off the bus": (LAUNCH_FAILURE, xid(79), [1], "hardware", ["n2"], "fallen off the bus"),
    "by the address alone": (
        [*TWO_HOSTS, *times_out(0)],
        xid(119, "Timeout"),
        [1],
        "hardware",
        ["n2"],
        "Xid 119",
    ),
    "an old Xid": (LAUNCH_FAILURE, xid(79, when="Feb 20 10:10:00"), [1], "unknown", [], "Xid"),
    "another GPU's Xid": (
        LAUNCH_FAILURE,
        xid(48, "DBE", bus="0000:c1:00"),
        [1],
        "unknown",
        [],
        "launch failure",
    ),
    "a kernel's own Xid": (
        [*TWO_HOSTS, *raises(1, CUDA + "an illegal memory access was encountered")],
        xid(31),
        [1],
        "code",
        [],
        "illegal",
    ),
    "a contained error": (LAUNCH_FAILURE, xid(94), [1], "hardware", [], "run again"),
    "a bug beside an Xid": (CRASH, xid(79, "gone", host="n1"), [2], "code", [], "KeyError"),
    "a port goes down": (
        [
            *THREE_HOSTS,
            *warns(2, "NET/IB : mlx5_1:1 Got async event : port error"),
            *no_answer(0, 2),
        ],
        [],
        [2],
        "infrastructure",
        ["n3"],
        "mlx5_1",
    ),
    "a peer that was alive": (
        [*THREE_HOSTS, *no_answer(0, 2), *no_answer(1, 2), *times_out(2)],
        [],
        [2],
        "infrastructure",
        ["n3"],
        "still alive",
    ),
    "a peer that fell silent": (
        [*THREE_HOSTS, *no_answer(0, 2), *no_answer(1, 2)],
        [],
        [2],
        "unknown",
        [],
        "need not",
    ),
    "a peer that had crashed": (
        [*THREE_HOSTS, *raises(2, "KeyError: 7"), *no_answer(0, 2), *no_answer(1, 2)],
        [],
        [2],
        "code",
        [],
        "KeyError",
    ),
    "EFA never connects": (
        warns(0, "NET/OFI Request 0x1 completed with error. RC: 5. Error: 15 (Unreachable remote)"),
        [],
        [],
        "configuration",
        [],
        "security group",
    ),
    "only victims": (
        [*THREE_HOSTS, *loses(0, "10.0.0.3"), *loses(1, "10.0.0.3")],
        [],
        [],
        "unknown",
        [],
        "the log of rank 2 is missing",
    ),
    "a node fails": (
        [*loses(0), "srun: error: Node failure on n[07-08]", *cancelled(" DUE TO NODE FAILURE")],
        [],
        [],
        "infrastructure",
        ["n07", "n08"],
        "failed",
    ),
    "the controller names it": (
        cancelled(" DUE TO NODE FAILURE"),
        ["Killing JobId=4409 on failed node n5", "Killing JobId=4410 on failed node n6"],
        [],
        "infrastructure",
        ["n6"],
        "n6",
    ),
    "time limit": (
        [*steps(), *cancelled(" DUE TO TIME LIMIT"), SIGNALLED.format(15), *loses(1)],
        [],
        [],
        "configuration",
        [],
        "--time",
    ),
    "a bug, then the time limit": (
        [*raises(1, "KeyError: 7"), *cancelled(" DUE TO TIME LIMIT")],
        [],
        [1],
        "code",
        [],
        "KeyError",
    ),
    "a hang, then the time limit": (
        [*times_out(0), *cancelled(" DUE TO TIME LIMIT")],
        [],
        [],
        "unknown",
        [],
        "timed out",
    ),
    "sacct": (loses(1), ["4410|fit|PREEMPTED|0:0"], [], "infrastructure", [], "preemption"),
    "a closed terminal": ([*steps(), SIGNALLED.format(1)], [], [], "configuration", [], "tmux"),
    "the OOM killer": (KILLED, kernel(KILLER.format(501), "n1"), [1], "resources", [], "8.0 GiB"),
    "an old kill": (
        KILLED,
        kernel(KILLER.format(9), when="Jan  5 10:10:00"),
        [1],
        "unknown",
        [],
        "SIGKILL",
    ),
    "OOMKilled": (
        loses(0),
        pod("OOMKilled", "    Limits:", "      memory: 48Gi"),
        [],
        "resources",
        [],
        "48Gi",
    ),
    "evicted": (
        loses(0),
        pod("Evicted", "Message: The node was low on resource: ephemeral-storage."),
        [],
        "resources",
        [],
        "ephemeral-storage",
    ),
    "a pod's node": (
        [
            *joins(0, "fit-0", 2),
            *joins(1, "fit-1", 2),
            *raises(1, CUDA + "uncorrectable ECC error encountered"),
        ],
        pod("Error"),
        [1],
        "hardware",
        ["n2"],
        "ECC",
    ),
    "Ray's monitor": (
        [
            "ray.OutOfMemoryError: Task was killed due to the node running low on memory.",
            "Memory on the node (IP: 10.0.0.2, ID: a) where (pid=88) was 60.1GB / 62.5GB",
        ],
        [],
        [],
        "resources",
        [],
        "60.1GB",
    ),
    "Ray's node": (
        ["The node with node id: a and address: 10.0.0.2 and node name: b has been marked dead"],
        [],
        [],
        "infrastructure",
        ["10.0.0.2"],
        "heartbeats",
    ),
    "Ray relays an exception": (
        [
            "(Trainer pid=1) - (node_id=a, ip=10.0.0.2, pid=88) world_rank=3, local_rank=1",
            *traceback(
                "ray.exceptions.RayTaskError(KeyError): ray::Worker.fit() (pid=88, ip=10.0.0.2)"
            ),
            *traceback("KeyError: 7", "load")[3:],
        ],
        [],
        [3],
        "code",
        [],
        "KeyError: 7",
    ),
    "JAX": (
        [
            "0: F0302 10:10:00.1 7 client.h:80] UNAVAILABLE: The following tasks are "
            "unhealthy (stopped sending heartbeats):",
            "0: /job:jax_worker/replica:0/task:5",
            "srun: error: n1: task 0: Aborted",
        ],
        [],
        [5],
        "unknown",
        [],
        "heartbeats",
    ),
    "an engine's worker": (
        [
            *(
                f"(Worker_TP3 pid=9) ERROR 03-02 10:00:01 [w.py:6] {x}"
                for x in traceback("KeyError: 7")
            ),
            *(
                f"(EngineCore pid=2) {x}"
                for x in traceback("TimeoutError: RPC call to step timed out.")
            ),
        ],
        [],
        [3],
        "code",
        [],
        "KeyError",
    ),
    "too large": (gpu_memory(), [], [0], "resources", [], "too large"),
    "one huge tensor": (gpu_memory("900.00 GiB"), [], [0], "resources", [], "whole GPU"),
    "fragmented": (gpu_memory(cached="30.00 GiB"), [], [0], "resources", [], "expandable_segments"),
    "a stranger on the GPU": (
        gpu_memory(others="Process 9 has 36.00 GiB memory in use. ", used=42),
        [],
        [0],
        "resources",
        [],
        "another process holds 36",
    ),
    "a sibling on the GPU": (
        [
            *joins(1, "n1", 2, 1),
            *gpu_memory(others="Process 501 has 36.00 GiB memory in use. ", used=42),
        ],
        [],
        [0],
        "code",
        [],
        "map_location",
    ),
    "a loader's worker": (
        [*loses(0), *raises(1, WORKER + "Bus error."), *torchrun_says({0: 1, 1: -15})],
        [],
        [1],
        "resources",
        [],
        "/dev/shm",
    ),
    "a full disk, under a later error": (
        [
            *raises(0, "OSError: [Errno 28] No space left on device"),
            "[rank0]: During handling of the above exception, another exception occurred:",
            *raises(0, "RuntimeError: [enforce fail at a.cc:6] . unexpected pos 9 vs 8"),
        ],
        [],
        [0],
        "resources",
        [],
        "disk full",
    ),
    "a checkpoint that every rank reports": (
        [
            f"[rank0]: {x}"
            for x in (
                *traceback("api.CheckpointException: CheckpointException ranks:dict_keys([3])"),
                "Traceback (most recent call last): (RANK 3)",
                *traceback("OSError: [Errno 122] Disk quota exceeded")[1:],
            )
        ],
        [],
        [3],
        "resources",
        [],
        "quota",
    ),
    "a stale handle": (
        raises(1, "OSError: [Errno 116] Stale file handle"),
        [],
        [1],
        "infrastructure",
        [],
        "NFS",
    ),
    "a name that does not resolve": (
        [
            "[W socket.cpp:7] The IPv6 network addresses of (head, 29400) cannot be retrieved (gai "
            "error: -2 - Name or service not known).",
            "[E socket.cpp:9] The client socket has timed out after 60s "
            "while trying to connect to (head, 29400).",
        ],
        [],
        [],
        "configuration",
        [],
        "resolve",
    ),
    "an exception that the job outlived": (
        [
            f"[default0]:{x}"
            for x in traceback("TimeoutError: slow")[:1] + traceback("TimeoutError: slow")[3:]
        ]
        + [*steps(5), *raises(1, "KeyError: 7")],
        [],
        [1],
        "code",
        [],
        "KeyError",
    ),
    "a channel that an Xid tore down": (
        LAUNCH_FAILURE,
        xid(45, "Ch 01 caused by previous Xid 149"),
        [1],
        "hardware",
        ["n2"],
        "NVLink",
    ),
    "a worker's own last words": (
        [
            "ERROR: Unexpected bus error in worker, from insufficient shared memory (shm).",
            *raises(1, "RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"),
        ],
        [],
        [1],
        "resources",
        [],
        "/dev/shm",
    ),
    "a signal that torchrun passes on": (
        ["Sending process 7 closing signal SIGHUP"],
        [],
        [],
        "configuration",
        [],
        "SIGHUP",
    ),
    "an error that was only logged": (
        ["[rank1]: ERROR the shard's index is damaged", *loses(0)],
        [],
        [1],
        "unknown",
        [],
        "damaged",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_culprit_blame_and_hosts(tmp_path, name):
    log, beside, *expected, words = CASES[name]
    report = explain(tmp_path, log, {"node.txt": beside} if beside else {})
    assert list(answer(report, words)) == expected


@pytest.mark.parametrize(
    ("name", "action"),
    [("ECC", "exclude"), ("sacct", "retry"), ("too large", "fix"), ("only victims", "investigate")],
)
def test_action(tmp_path, name, action):
    log, beside, *_ = CASES[name]
    first = explain(tmp_path, [*log, *beside]).findings[0]
    assert first.action == action
    assert first.exclude_command == ("sbatch --exclude=n2" if action == "exclude" else "")


def test_only_a_hosts_name_goes_into_a_command(tmp_path):
    record = '{"host": "n1; reboot", "log": "RuntimeError: uncorrectable ECC error encountered"}'
    first = explain(tmp_path, [record]).findings[0]
    assert (first.blame, first.exclude_hosts, first.exclude_command) == ("hardware", (), "")


def test_frightening_words_in_a_job_that_went_on(tmp_path):
    lines = ["checks: uncorrectable ECC errors 0", "ERROR CUDA out of memory at batch size 96"]
    assert not explain(tmp_path, [*TWO_HOSTS, *lines, *steps(5)]).findings


def test_the_timeline_marks_the_first_cause(tmp_path):
    report = explain(tmp_path, [*loses(0), *raises(1, "KeyError: 7"), *times_out(2)])
    assert [(each.what.partition(":")[0], each.part.value) for each in report.timeline] == [
        ("rank 0", "consequence"),
        ("rank 1", "first cause"),
        ("rank 2", "consequence"),
    ]
