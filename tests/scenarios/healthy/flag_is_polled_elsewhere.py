"""Two workers cross locks. SIGTERM only sets a flag, on which the main thread frees one."""

import os
import signal
import threading
import time

import stage


def on_term(*_):
    state["draining"] = True


def work(mine, theirs):
    mine.acquire()
    both.wait()
    theirs.acquire()
    theirs.release()
    if mine is slots[1]:
        mine.release()


stage.from_outside(lambda pid: os.kill(int(pid), signal.SIGTERM))
state, slots, both = {"draining": False}, [threading.Lock(), threading.Lock()], threading.Barrier(2)
signal.signal(signal.SIGTERM, on_term)
cleanups = [slots[0].release]
workers = [threading.Thread(target=work, args=order) for order in (slots, slots[::-1])]
for worker in workers:
    worker.start()
stage.leave_note(os.getpid())
while any(worker.is_alive() for worker in workers):
    time.sleep(0.2)
    while state["draining"] and cleanups:
        cleanups.pop()()
