"""One fault gets one answer, whichever source holds the evidence."""

from dataclasses import dataclass

import builders
import debuggers
import dumps
import jobs
import pytest
from msgspec.structs import replace

import rankle
from rankle.model.snapshot import Collective, Group, History, Link
from rankle.model.threads import Frame, Motion, Party, Wait, WaitKind

C10D = "/env/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"


@dataclass(frozen=True)
class Issued:
    name: str
    line: int
    group: str = "0"
    size: int = 8


def numbered(calls):
    """After two calls that have finished in each group."""
    groups = sorted({call.group for call in calls})
    done = [(Issued("all_reduce", 5, group), n, True) for group in groups for n in (1, 2)]
    return [*done, *((call, 3, False) for call in calls)]


def live(ranks, _):
    def process(rank, calls):
        history = History(
            tuple(
                Collective(c.group, n, c.name, "nccl", done, False, ((c.size,),), ("float16",))
                for c, n, done in numbered(calls)
            )
        )
        native = (Frame("cudaDeviceSynchronize", library="libcudart.so.13"),)
        main = {"python": builders.at(90), "native": native, "motion": Motion.REPEATING}
        groups = tuple(Group(name, tuple(range(len(ranks)))) for name in "012")
        return builders.rank(rank, main, history=history, groups=groups)

    return rankle.diagnose(builders.job(*(process(*each) for each in enumerate(ranks))))


def recorder_dumps(ranks, folder):
    def entries(calls):
        return [
            (dumps.entry if done else dumps.pending)(
                call.name, number, group=call.group, input_sizes=[[call.size]]
            )
            for call, number, done in numbered(calls)
        ]

    everyone = list(range(len(ranks)))
    return dumps.nccl(folder, *map(entries, ranks), groups={"1": everyone, "2": everyone})


def stack_dumps(ranks, folder):
    for rank, (call, *_) in enumerate(ranks):
        (folder / f"rank_{rank}.txt").write_text(
            f"Process {70 + rank}: python train.py\nPython v3.11.7 (/env/bin/python)\n\n"
            f'Thread {70 + rank} (idle): "MainThread"\n'
            f"    {call.name} ({C10D}:2000)\n    train (/job/train.py:{call.line})\n"
        )
    return dumps.explain(folder)


def log(ranks, folder):
    lines = [
        f"[rank{rank}]:[E101 10:00:00.0 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught "
        f"collective operation timeout: WorkNCCL(SeqNum=3, OpType={name}, NumelIn={call.size}, "
        f"NumelOut={call.size}, Timeout(ms)=600000) ran for 600010 milliseconds before timing out."
        for rank, (call, *_) in enumerate(ranks)
        for name in [call.name.replace("_", "").upper()]
    ]
    (folder / "job.log").write_text("\n".join(lines))
    return dumps.explain(folder)


REDUCE = Issued("all_reduce", 20)
FIRST, SECOND = Issued("all_reduce", 20, "1"), Issued("all_reduce", 21, "2")
FAULTS = {
    "collective-mismatch": (
        [[REDUCE], [Issued("broadcast", 18)], [REDUCE]],
        (1,),
        (live, recorder_dumps, stack_dumps, log),
    ),
    # A stack shows no size.
    "size-mismatch": (
        [[REDUCE], [REDUCE], [Issued("all_reduce", 20, size=4)]],
        (2,),
        (live, recorder_dumps, log),
    ),
    # Only a recorder shows the calls that are queued behind the first.
    "group-order": ([[FIRST, SECOND], [SECOND, FIRST]], (0, 1), (live, recorder_dumps)),
}


@pytest.mark.parametrize(
    ("code", "source"),
    [(code, source) for code, (*_, sources) in FAULTS.items() for source in sources],
)
def test_each_source_gives_the_same_answer(code, source, tmp_path):
    ranks, culprits, _ = FAULTS[code]
    assert dumps.gist(source(ranks, tmp_path)) == ("deadlock", code, culprits)


def test_a_real_job_gets_one_answer_live_and_from_its_dumps(start, tmp_path):
    job = start(jobs.torchrun("dumped_in_its_hang", ranks=3))
    job.wait_ready(3)
    snapshot, report = job.settle("collective-mismatch", waiting=(0, 1))
    recorded = [job.folder / f"trace_{rank}" for rank in range(3)]
    jobs.wait_until(lambda: all(file.exists() for file in recorded), "the recorder's dumps")
    stacks = debuggers.dump_ranks(snapshot, tmp_path, with_gdb=False)
    for each in (report, dumps.explain(*recorded), *map(dumps.explain, stacks)):
        assert dumps.gist(each) == ("deadlock", "collective-mismatch", (2,))


def test_packet_loss_does_not_hide_uneven_steps():
    def rank(number, operation, line, loops):
        inside = builders.in_call(operation, python=builders.at(line, loops=loops))
        return builders.rank(number, inside, history=builders.calls("all_reduce", operation))

    lost = Link("10.0.0.1:4000", "10.0.0.2:4001", unsent=100, unanswered=6)
    behind = replace(rank(0, "all_reduce", 12, (10,)), host="a", links=(lost,))
    ahead = replace(rank(1, "barrier", 20, ()), host="b", links=(Link(lost.remote, lost.local),))
    findings = rankle.diagnose(builders.job(behind, ahead)).findings
    assert [finding.code for finding in findings] == ["uneven-steps", "network-fault"]


def test_a_wait_for_all_of_several_says_and():
    both = Wait(WaitKind.JOIN, parties=(Party(100, 7), Party(100, 8)), needs_all=True)
    main = {"python": builders.at(10), "motion": Motion.STILL, "wait": both}
    workers = [builders.asleep() | {"tid": tid} for tid in (7, 8)]
    snapshot = builders.job(
        builders.rank(0, main, *workers),
        builders.rank(1, builders.in_call("barrier"), history=builders.calls("barrier")),
    )
    evidence = rankle.diagnose(snapshot).findings[0].evidence
    assert any("for thread 7 and thread 8 to finish" in line for line in evidence)
