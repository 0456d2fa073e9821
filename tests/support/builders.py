"""Hand-built snapshots."""

from rankle.model.snapshot import FORMAT_VERSION, Collective, History, Process, Snapshot
from rankle.model.threads import Call, CallKind, Frame, Motion, Thread, Wait, WaitKind


def at(line, function="train", **more):
    return (Frame(function, "/job/train.py", line, source="step()", **more),)


def calls(*operations, group="0", unfinished=1, shape=(8,), dtype="float32"):
    done = len(operations) - unfinished
    return tuple(
        Collective(group, n + 1, name, "gloo", n < done, False, (shape,), (dtype,))
        for n, name in enumerate(operations)
    )


def rank(number, *threads, history=(), **more):
    """Rank N has pid 100 + N. Its first thread is given that id."""
    main, *others = threads
    if not isinstance(history, History | None):
        history = History(history)
    main = Thread(**(main | {"tid": 100 + number}))
    threads = (main, *(Thread(**other) for other in others))
    return Process(100 + number, rank=number, threads=threads, history=history, **more)


def in_call(operation, kind=CallKind.COLLECTIVE, group="0", python=None, **more):
    call = Call(kind, operation, group, **more)
    return {"python": python or at(10), "motion": Motion.STILL, "call": call}


def receiving(peer):
    return in_call("recv", CallKind.RECEIVE, peer=peer, any_source=peer is None)


def running(line=20):
    return {"python": at(line), "motion": Motion.LOOPING, "cpu": 1.0}


def asleep(line=30):
    return {"python": at(line), "motion": Motion.STILL, "wait": Wait(WaitKind.SLEEP)}


def job(*processes, size=None, **more):
    return Snapshot(FORMAT_VERSION, processes, world_size=size or len(processes), **more)
