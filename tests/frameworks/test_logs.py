"""The messages of NCCL, PyTorch, Gloo and Horovod, from text to report."""

import json
import random
import time

import pytest

import rankle
from rankle.frameworks.nccl.known_hangs import hangs_in
from rankle.knowledge import catalog, plugins
from rankle.model.errors import RankleError
from rankle.model.threads import Frame, Thread


@pytest.fixture
def explain(tmp_path):
    def run(*texts):
        paths = [tmp_path / f"{n}.log" for n in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text if isinstance(text, str) else "\n".join(text) + "\n")
        return rankle.diagnose(rankle.load(*paths))

    return run


def gist(report):
    first = report.findings[0] if report.findings else None
    return report.verdict.value, first and first.code, list(first.culprit_ranks) if first else []


def info(n, text, host="a", device=None):
    return f"{host}:{500 + n}:{900 + n} [{n if device is None else device}] NCCL INFO {text}"


def warn(n, text, host="a"):
    return f"{host}:{500 + n}:{900 + n} [{n}] misc/x.cc:12 NCCL WARN {text}"


def init(n, size, member=None, stage="COMPLETE", name="0xabc", **more):
    member = n if member is None else member
    device = more.get("device", n)
    text = f"comm 0x7{n} rank {member} nranks {size} cudaDev {device} busId 10 commId {name}"
    return info(n, f"ncclCommInitRank {text} - Init {stage}", **more)


def call(n, step, operation="AllReduce", count=64):
    buffers = "sendbuff 0x1 recvbuff (nil)"
    rest = f"datatype 7 op 0 root 0 comm 0x7{n} [nranks=3] stream 0x9"
    return info(n, f"{operation}: opCount {step:x} {buffers} count {count} {rest}")


def timeout(member, operation="ALLREDUCE", elements=1, sequence=7, rank=None):
    return (
        ("" if rank is None else f"[rank{rank}]:")
        + f"[E101 10:00:00.1 ProcessGroupNCCL.cpp:1] [Rank {member}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={sequence}, OpType={operation}, NumelIn={elements}, "
        f"NumelOut={elements}, Timeout(ms)=600000) ran for 600020 milliseconds before timing out."
    )


def status(rank, enqueued, completed, group="0(default_pg)", member=None, sequence=None):
    who = f"[PG ID 0 PG GUID {group} Rank {rank if member is None else member}]"
    what = f"failure detected by watchdog at work sequence id: {sequence} PG status:"
    return (
        f"[rank{rank}]:[E101 10:00:00.2 ProcessGroupNCCL.cpp:2] {who} "
        f"{what if sequence else 'Received a dump signal.'} "
        f"last enqueued work: {enqueued}, last completed work: {completed}"
    )


def fingerprint(own, peer, shapes):
    def side(member):
        parts = f"SequenceNumber=4, OpType=ALLREDUCE, TensorShape=[{shapes[member]}], TensorDtypes"
        return f"Rank {member} is running collective: CollectiveFingerPrint({parts}=Float, x)"

    return f"[rank{own}]: Detected mismatch. {side(own)}, but {side(peer)}"


def ras(*items, size=4):
    return [
        "(total)   per node  per process    (total)  (total)",
        "      1          4            1          4        4",
        "    #  in group  per comm  per node  per comm  in group",
        f"    0         1         1         {size}         {size}         4   RUNNING  MISMATCH",
        *items,
    ]


def bar(title, clock):
    return f"{title}:  40%|####      | 400/1000 [{clock}<15:00,  1.50s/it]"


def started(*ranks):
    return [f"Initializing distributed: GLOBAL_RANK: {r}, MEMBER: {r + 1}/4" for r in ranks]


SHM = "Error: failed to extend /dev/shm/nccl-abc to 4096 bytes"
STALL = "[0]<stderr>:... are waiting for remainder of ranks for more than 60 seconds. More."
WORLD = [init(n, 3) for n in range(3)]
THREE_WAIT = [timeout(n) for n in (1, 2, 3)]
ONE_BEHIND = ras(
    "#0-0 (00ff) MISMATCH",
    "  Communicator ranks have different AllReduce operation counts",
    "  3 ranks have launched up to operation 51",
    "  Rank 2 has launched up to operation 50 -- GPU 2 managed by process 7 on node 10.0.0.1",
)
ONE_AHEAD = [line.replace("operation 50", "operation 52") for line in ONE_BEHIND]
DEAD = (
    "  1 job process is considered dead (unreachable via the RAS network)",
    "  Process 77 on node 10.0.0.1 managing GPU 1",
    "#0-0 (00ff) INCOMPLETE",
    "  Missing communicator data from 1 rank",
    "  The missing rank: 1",
)

CASES = {
    "a device is not a rank": ([warn(2, SHM)], ("failure", "shared-memory-full", [])),
    "init lines give the rank": (
        [*WORLD, warn(2, SHM), warn(0, "Connection closed by remote peer a<1>")],
        ("failure", "shared-memory-full", [2]),
    ),
    "a rank in one of two small communicators is not global": (
        [init(0, 2), init(1, 2), init(2, 2, 0, name="0xd"), warn(1, SHM)],
        ("failure", "shared-memory-full", []),
    ),
    "the receiver of a truncated message is not blamed": (
        [*WORLD, warn(1, "NET/Socket : message truncated : receiving 800 bytes instead of 16")],
        ("failure", "size-mismatch", []),
    ),
    "PyTorch repeats a warning without its prefix": (
        ["Last error:", "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000"],
        ("failure", "duplicate-gpu", []),
    ),
    "the reporter of a fabric error is not blamed": (
        [*WORLD, warn(1, "NET/IB: Got completion from peer 10.0.0.2<5> with status=12 opcode=0")],
        ("failure", "network-error", []),
    ),
    "a closed connection shows a victim": (
        [*WORLD, warn(1, "socketProgress: Connection closed by remote peer b<40000>")],
        ("failure", "peer-lost", []),
    ),
    "harmless warnings are no fault": (
        [warn(0, "Failed to open libibverbs.so[.1]"), *WORLD],
        ("inconclusive", None, []),
    ),
    "a retry is no fault": (
        [info(0, "socketPollConnect: connect to b<1> returned refused, retrying (1/34)"), *WORLD],
        ("inconclusive", None, []),
    ),
    "an unknown warning that unwinds is an error": (
        [warn(0, "Something new"), info(0, "init.cc:40 -> 2")],
        ("failure", "nccl-error", []),
    ),
    "loopback across hosts": (
        [info(0, "Bootstrap : Using lo:127.0.0.1<0>", host) for host in "ab"],
        ("deadlock", "wrong-interface", []),
    ),
    "loopback on one host": (
        [info(n, "Bootstrap : Using lo:127.0.0.1<0>") for n in (0, 1)],
        ("inconclusive", None, []),
    ),
    "set-up that does not finish": (
        [init(n, 4, stage="START") for n in (0, 1)],
        ("inconclusive", "init-unfinished", []),
    ),
    "logged calls differ": (
        [
            *WORLD,
            *(call(n, s, count=8 if (n, s) == (1, 2) else 64) for s in range(4) for n in range(3)),
        ],
        ("deadlock", "size-mismatch", [1]),
    ),
    "a lost line is no mismatch": (
        [
            *WORLD,
            *(call(n, s, count=s + 1) for s in range(4) for n in range(3) if (n, s) != (1, 1)),
        ],
        ("inconclusive", None, []),
    ),
    "waiters are not blamed, nor is silence alone": (THREE_WAIT, ("failure", "timed-out", [])),
    "a bar as old as the wait": ([bar("Map", "09:58"), *THREE_WAIT], ("stall", "rank-busy", [0])),
    "a bar that froze": ([bar("Epoch 3", "2:10:00"), *THREE_WAIT], ("failure", "timed-out", [])),
    "Ray may have folded the silent rank's line": (
        [bar("Map", "09:58"), *THREE_WAIT, "(W pid=1) x [repeated 3x across cluster]"],
        ("stall", "rank-busy", []),
    ),
    "one rank in another collective, all on one line": (
        ["".join([timeout(0, "BROADCAST", rank=0), timeout(1, rank=1), timeout(2, rank=2)])],
        ("deadlock", "collective-mismatch", [0]),
    ),
    "different groups are not compared": (
        [timeout(0, "BROADCAST", rank=0), timeout(1, rank=5)],
        ("failure", "timed-out", []),
    ),
    "a subgroup's ranks are reported as global ones": (
        [
            line
            for member, name in enumerate(["ALLREDUCE", "ALLREDUCE", "BROADCAST"])
            for line in (
                timeout(member, name, rank=member + 4),
                status(member + 4, 7, 6, "3", member, sequence=7),
            )
        ],
        ("deadlock", "collective-mismatch", [6]),
    ),
    "a copy of the default group, known by its id, and an echo without a prefix": (
        [
            *(timeout(n, "BROADCAST" if n == 1 else "ALLREDUCE", rank=n) for n in range(3)),
            *(
                status(n, 7, 6, sequence=7).replace("ID 0 PG GUID 0(default_pg)", "1")
                for n in (0, 1)
            ),
            f"  what():  [PG 1 Rank 2] thread terminated with exception: {timeout(2)[42:]}",
        ],
        ("deadlock", "collective-mismatch", [1]),
    ),
    "a CUDA error that the watchdog reports is that rank's own": (
        [
            "[rank0]:terminate called after throwing an instance of 'c10::DistBackendError'",
            "[rank0]:  what():  NCCL watchdog thread terminated: CUDA error: illegal memory access",
            *(timeout(n, rank=n) for n in (1, 2)),
        ],
        ("failure", "uncaught-cpp-exception", [0]),
    ),
    "Horovod's oldest rows list who is ready": (
        [f"{STALL} Stalled ops: a [ready ranks: 2, 0], b [ready ranks: 0, 2]"],
        ("stall", "rank-behind", [1]),
    ),
    "sends and receives differ by nature": (
        [timeout(0, "SEND"), timeout(1, "RECV")],
        ("failure", "timed-out", []),
    ),
    "a rank that never enqueued the call": (
        [timeout(0, rank=0), timeout(2, rank=2), status(1, 6, 6)],
        ("stall", "rank-behind", [1]),
    ),
    "a rank that alone made the call": (
        [timeout(0, rank=0), status(1, 6, 6), status(2, 6, 6)],
        ("deadlock", "collective-mismatch", [0]),
    ),
    "desync report": (
        [timeout(0), timeout(1), "[2] finished collective #6, but didn't join collective #7"],
        ("stall", "rank-behind", [2]),
    ),
    "monitored barrier": (
        ["[Rank 0]: Ranks 2, 3 failed to pass monitoredBarrier in 5000 ms"],
        ("stall", "rank-behind", [2, 3]),
    ),
    "fingerprints blame the minority": (
        [fingerprint(n, 0 if n == 2 else 2, [8, 8, 9]) for n in range(3)],
        ("failure", "size-mismatch", [2]),
    ),
    "fingerprints blame both on a tie": (
        [fingerprint(0, 1, [8, 9])],
        ("failure", "size-mismatch", [0, 1]),
    ),
    "a count of clients confirms the missing ranks": (
        [*started(0, 1), "Timed out after 901 seconds waiting for clients. 2/4 clients joined."],
        ("deadlock", "rank-never-launched", [2, 3]),
    ),
    "one host's start-up lines name nobody": (started(0, 1), ("stall", "rank-never-launched", [])),
    "a rendezvous that ended": (
        [*started(0, 1), "All distributed processes registered. Starting with 4 processes"],
        ("inconclusive", None, []),
    ),
    "Gloo's size check": (
        ["[rank1]: [enforce fail at pair.cc:4] op.preamble.length <= op.nbytes. 64 vs 16"],
        ("failure", "size-mismatch", []),
    ),
    "Gloo at a loopback address": (
        ["Gloo connectFullMesh failed with [pair.cc:1] refused, remote=[127.0.1.1]:4100"],
        ("failure", "wrong-interface", []),
    ),
    "Horovod's rows by rank": (
        [STALL, "[0]<stderr>:Missing ranks:", "[0]<stderr>:2!: [grad.0, grad.1 ...]"],
        ("stall", "rank-behind", [2]),
    ),
    "Horovod's rows by tensor": (
        [STALL, "Stalled ops: grad.0 [missing ranks: 3]", "grad.1 [missing ranks: 3]"],
        ("stall", "rank-behind", [3]),
    ),
    "Horovod's ranks have diverged": (
        [STALL, "Stalled ranks:", "0: [loss]", "1: [metric]", "2: [metric]"],
        ("deadlock", "collective-mismatch", [0]),
    ),
    "only Horovod's last report counts": (
        [STALL, "Missing ranks:", "1: [a]", STALL, "Missing ranks:", "2: [b]"],
        ("stall", "rank-behind", [2]),
    ),
    "Horovod's mismatch names nobody": (
        ["[1]<stderr>:Mismatched data types: One rank had type int32, but another ..."],
        ("failure", "dtype-mismatch", []),
    ),
    "one RAS report shows no hang": (ONE_BEHIND, ("inconclusive", "rank-behind", [])),
    "two equal RAS reports do": (ONE_BEHIND * 2, ("stall", "rank-behind", [2])),
    "the rank that RAS lists may be ahead": (ONE_AHEAD * 2, ("stall", "rank-behind", [])),
    "a dead process": (ras(*DEAD), ("deadlock", "rank-unresponsive", [1])),
    "a dead process in a small communicator": (
        ras(*DEAD, size=2),
        ("deadlock", "rank-unresponsive", []),
    ),
    "the log stops at a build": (
        ["Using /cache/py311 as PyTorch extensions root..."],
        ("stall", "build-lock", []),
    ),
    "the build went on": (
        ["Using /c as PyTorch extensions root...", "Loading extension module x...", *WORLD],
        ("inconclusive", None, []),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict_code_and_culprits(explain, name):
    lines, expected = CASES[name]
    assert gist(explain(lines)) == expected
    assert gist(explain("```\r\n" + "\r\n".join(f"> {line}" for line in lines))) == expected


def test_a_later_file_takes_back_a_rank(explain):
    first = [init(0, 2), warn(0, SHM)]
    assert gist(explain(first, [init(1, 2)]))[2] == [0]
    assert gist(explain(first, [init(1, 2, 0, name="0xd", device=0)]))[2] == []


def test_truncation_says_what_to_compare(explain):
    report = explain(
        [
            *(
                info(n, f"NCCL_PROTO set by environment to {v}")
                for n, v in enumerate(["LL", "Simple"])
            ),
            "[0] x.cc:1 nccl warn NET/SOCKET : MESSAGE TRUNCATED : receiving 1048576 bytes "
            "instead of 32768",
        ]
    )
    assert "1048576 bytes instead of 32768" in report.summary
    assert "NCCL_LL_THRESHOLD" in report.findings[0].help
    assert any("Simple and LL" in fact for fact in report.findings[0].evidence)
    assert any(note.startswith("NCCL_PROTO must agree") for note in report.notes)


def test_a_rank_that_raised_comes_before_the_time_outs(explain):
    raised = ["Traceback (most recent call last):", '  File "t.py", line 3, in f', "KeyError: 'x'"]
    report = explain(
        [*(f"[rank0]: {line}" for line in raised), *(timeout(n, rank=n) for n in (1, 2))]
    )
    assert gist(report) == ("failure", "uncaught-exception", [0])


def test_the_abort_after_a_time_out_is_not_the_cause(explain):
    summary = ["Root Cause (first observed failure):", "[0]:", "  rank      : 1 (local_rank: 1)"]
    report = explain([timeout(1, rank=1), *summary, "  exitcode  : -6 (pid: 41)"])
    assert gist(report) == ("failure", "timed-out", [])


def test_ras_as_json(explain):
    ranks = [
        {"rank": n, "host": "a", "pid": n + 5, "collective_counts": {"AllReduce": 9 - (n == 1)}}
        for n in range(3)
    ]
    text = json.dumps({"communicators": [{"hash": "0x1", "size": 3, "ranks": ranks}]}, indent=1)
    assert gist(explain(text, text)) == ("stall", "rank-behind", [1])


def test_known_hangs_are_leads_for_unexplained_hangs_alone(explain):
    banner = "NCCL version 2.4.2+cuda10.0"
    assert any("2.4.6" in note for note in explain([banner, timeout(1)]).notes)
    assert not explain([banner, warn(0, SHM)]).notes
    assert not hangs_in("2.4.6") and not hangs_in("junk")


def test_nccl_threads():
    def stack(*names):
        return tuple(Frame(name) for name in names)

    assert catalog.rests((), stack("ncclProxyService(void*)"))
    assert not catalog.rests((), stack("ncclSocketAccept", "ncclProxyService(void*)"))
    assert not catalog.rests((), stack("bootstrapRoot(void*)"))
    waiting = catalog.call_of(
        Thread(1, native=stack("cuStreamSynchronize", "cudaStreamSynchronize"))
    )
    assert waiting.polls and waiting.operation == "cudaStreamSynchronize"


def test_damaged_logs_never_raise(explain):
    chance = random.Random(0)
    cases = [lines for lines, _ in CASES.values()]
    for _ in range(200):
        lines = [*chance.choice(cases), *chance.choice(cases)]
        for n in chance.choices(range(len(lines)), k=3):
            at = chance.randrange(len(lines[n]) + 1)
            junk = chance.choice(["9" * 5000, "9999999", "{", "-", "\n", "\u0663", ""])
            lines[n] = lines[n][:at] + junk + lines[n][at:] * chance.randrange(2)
        try:
            explain(lines)
        except RankleError:
            continue


@pytest.mark.parametrize("filler", ["1", " ", "a:", "[1, ", "1: [", "Rank 1 "])
def test_long_lines_take_no_time(explain, filler):
    readers = [each for _, listed in plugins.hooks("readers", "TEXT_READERS") for each in listed]
    triggers = [trigger for reader in readers for trigger in reader.triggers]
    start = time.process_time()
    explain([*WORLD, *(filler * (4000 // len(filler)) + each + filler * 2000 for each in triggers)])
    assert time.process_time() - start < 5
