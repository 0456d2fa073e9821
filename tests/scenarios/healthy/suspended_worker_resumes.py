"""A worker is stopped while it holds its parent's lock, until a scheduler outside continues it."""

import multiprocessing
import os
import signal

import stage


def work():
    with shard:
        holding.set()
        stage.leave_note(os.getpid())
        os.kill(os.getpid(), signal.SIGSTOP)


stage.from_outside(lambda pid: os.kill(int(pid), signal.SIGCONT))
shard, holding = multiprocessing.Lock(), multiprocessing.Event()
worker = multiprocessing.Process(target=work)
worker.start()
holding.wait()
with shard:
    worker.join()
