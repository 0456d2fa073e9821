"""Pieces of logs, in the formats of the libraries that print them."""

from faults import text_of

import rankle

CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [{}]:4100"
_C10D = "/env/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"


def steps(count=3, day="2026-03-02", hour=10):
    return [f"{day} {hour:02}:0{n}:00 step {n} loss 0.{9 - n}1" for n in range(count)]


def traceback(error, function="collate", line=31, inner=None):
    return [
        "Traceback (most recent call last):",
        '  File "/job/fit.py", line 80, in <module>',
        "    main()",
        f'  File "/job/fit.py", line {line}, in {function}',
        "    batch = make(rows)",
        *([f'  File "{inner}", line 2811, in all_reduce', "    work.wait()"] if inner else []),
        *error.splitlines(),
    ]


def raises(rank, error, **place):
    return [f"[rank{rank}]: {line}" for line in traceback(error, **place)]


def loses(rank, peer="127.0.0.1"):
    return raises(rank, CLOSED.format(peer), function="reduce", line=52, inner=_C10D)


def times_out(rank, clock="10:20:00"):
    return [
        f"[rank{rank}]:[E302 {clock}.105 ProcessGroupNCCL.cpp:629] [Rank {rank}] Watchdog caught "
        "collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn=64, "
        "NumelOut=64, Timeout(ms)=600000) ran for 600041 milliseconds before timing out."
    ]


def joins(rank, host, size, device=0, address=None):
    """NCCL's first lines, which give a rank's host, pid, device and address."""
    who = f"{host}:{500 + rank}:900 [{device}] NCCL INFO"
    return [
        *([f"{who} Bootstrap : Using ib0:{address}<0>"] if address else []),
        f"{who} ncclCommInitRank comm 0x5{rank} rank {rank} nranks {size} cudaDev {device} "
        f"nvmlDev {device} busId {0x17 + device:x}000 commId 0xab - Init COMPLETE",
    ]


def torchrun_says(statuses, host="n1", day="2026-03-02", first_pid=500):
    """`statuses` is by rank. The first is what it calls the root cause."""
    (first, status), *others = statuses.items()
    head = f"E{day[5:7]}{day[8:]} 10:10:05.100000 90 torch/distributed/elastic/api.py:869]"

    def block(number, rank, status):
        return [
            f"[{number}]:",
            f"  time      : {day}_10:10:05",
            f"  host      : {host}",
            f"  rank      : {rank} (local_rank: {rank})",
            f"  exitcode  : {status} (pid: {first_pid + rank})",
            "  error_file: <N/A>",
        ]

    return [
        f"{head} failed (exitcode: {status}) local_rank: {first} (pid: {first_pid + first}) of b",
        "Failures:",
        *(line for number, each in enumerate(others, 1) for line in block(number, *each)),
        "Root Cause (first observed failure):",
        *block(0, first, status),
    ]


CRASH = [
    *steps(),
    *raises(2, "KeyError: 'otter'"),
    *loses(0),
    *loses(1),
    *torchrun_says({0: 1, 1: 1, 2: 1}),
]
"""Rank 2 raises, and torchrun names rank 0."""


def explain(folder, log=None, files=()):
    """`log` and each of `files` is a list of lines, or a file's whole text."""
    for name, content in {**({} if log is None else {"job.log": log}), **dict(files)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(
            content if isinstance(content, str) else "\n".join([*content, ""])
        )
    return rankle.diagnose(rankle.load(folder))


def answer(report, *words):
    """The first finding's culprits, blame and hosts to exclude. It must say each of `words`."""
    first = report.findings[0]
    assert all(each in text_of(first) for each in words), first
    return list(first.culprit_ranks), first.blame.value, list(first.exclude_hosts)
