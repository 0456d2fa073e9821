"""A synthetic job with data, tensor and pipeline groups, in which one rank sleeps."""

from rankle.model.snapshot import (
    FORMAT_VERSION,
    MAIN_THREAD,
    Collective,
    Group,
    History,
    Process,
    Snapshot,
)
from rankle.model.threads import Call, CallKind, Frame, Gil, Motion, Thread, Wait, WaitKind

TENSOR, STAGES, STEPS = 8, 10, 8
PACKAGE = "/env/lib/python3.11/site-packages/torch"
NATIVE = tuple(Frame(f"c10d::step{n}", library=f"{PACKAGE}/lib/libtorch_cpu.so") for n in range(24))


def stack(function, line):
    own = Frame("forward", "/job/model.py", line, source=f"dist.{function}(hidden, group=group)")
    inner = Frame(function, f"{PACKAGE}/distributed/distributed_c10d.py", 2900)
    modules = (Frame("_call_impl", f"{PACKAGE}/nn/modules/module.py", 1700 + n) for n in range(10))
    return inner, own, *modules, Frame("<module>", "/job/train.py", 90, source="train()")


IN_TENSOR, IN_DATA = stack("all_reduce", 40), stack("all_reduce", 70)
IN_PIPELINE = stack("recv", 20)
LOADING = (Frame("load", "/job/data.py", 12, source="time.sleep(retry)"), IN_DATA[-1])


def culprit_of(size):
    return size // 2 + 3


def snapshot(size):
    """The culprit holds up its tensor group, that the later stages, and they the data groups."""
    world, stage_size = tuple(range(size)), size // STAGES
    culprit, shared = culprit_of(size), {}

    def once(key, make):
        return shared[key] if key in shared else shared.setdefault(key, make())

    def group(name, members):
        return once(name, lambda: Group(name, tuple(members)))

    def calls(of, count, last_finished):
        return once(
            (of.name, count, last_finished),
            lambda: [
                Collective(
                    *(of.name, 100 + n, "all_reduce", "nccl", last_finished or n < count - 1),
                    shapes=((4096, 1024),),
                    dtypes=("bfloat16",),
                    thread=MAIN_THREAD,
                )
                for n in range(count)
            ],
        )

    def process(rank):
        stage, within = divmod(rank, stage_size)
        first = stage * stage_size
        tensor = group(
            f"tp{rank // TENSOR}", range(rank - rank % TENSOR, rank - rank % TENSOR + TENSOR)
        )
        data = group(
            f"dp{stage}.{rank % TENSOR}", range(first + rank % TENSOR, first + stage_size, TENSOR)
        )
        pipeline = group(f"pp{within}", range(within, size, stage_size))
        is_its_replica = within // TENSOR == culprit % stage_size // TENSOR
        wait, history = (
            Wait(WaitKind.NATIVE),
            [*calls(data, STEPS, True), *calls(tensor, STEPS, True)],
        )
        if rank == culprit:
            python, call, wait = LOADING, None, Wait(WaitKind.SLEEP)
        elif is_its_replica and stage == culprit // stage_size:
            python, call = IN_TENSOR, Call(CallKind.COLLECTIVE, "all_reduce", tensor.name)
            history = [*calls(data, STEPS, True), *calls(tensor, STEPS + 1, False)]
        elif is_its_replica:
            peer = rank + stage_size * (1 if stage < culprit // stage_size else -1)
            python, call = IN_PIPELINE, Call(CallKind.RECEIVE, "recv", pipeline.name, peer=peer)
        else:
            python, call = IN_DATA, Call(CallKind.COLLECTIVE, "all_reduce", data.name)
            history = [*calls(tensor, STEPS, True), *calls(data, STEPS + 1, False)]
        pid = 4000 + rank % TENSOR
        main = Thread(
            pid, "MainThread", python, NATIVE, Motion.STILL, 0.0, Gil.NEITHER, wait, call=call
        )
        return Process(
            pid,
            rank=rank,
            host=f"node{rank // TENSOR:05}",
            command="python train.py",
            threads=(main,),
            history=History(tuple(history), 5000, True, (0.5, 0.5), 600.0),
            groups=(group("0", world), tensor, data, pipeline),
            versions={"python": "3.11.7", "torch": "2.13.0"},
            settings={"RANK": str(rank), "WORLD_SIZE": str(size)},
        )

    return Snapshot(FORMAT_VERSION, tuple(map(process, world)), world_size=size, watched_for=2.0)
