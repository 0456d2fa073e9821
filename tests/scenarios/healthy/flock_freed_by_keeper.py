"""Two processes cross two file locks. A third shares one's descriptor and unlocks it later."""

import fcntl
import multiprocessing
import time

import stage


def keeper(lease, seconds):
    time.sleep(seconds)
    fcntl.flock(lease, fcntl.LOCK_UN)


def writer():
    with open(stage.path("b"), "w") as b, open(stage.path("a"), "w") as a:
        fcntl.flock(b, fcntl.LOCK_EX)
        both.wait()
        fcntl.flock(a, fcntl.LOCK_EX)


both = multiprocessing.Barrier(2)
multiprocessing.Process(target=writer).start()
with open(stage.path("a"), "w") as a, open(stage.path("b"), "w") as b:
    fcntl.flock(a, fcntl.LOCK_EX)
    multiprocessing.Process(target=keeper, args=(a, stage.spell())).start()
    both.wait()
    fcntl.flock(b, fcntl.LOCK_EX)
