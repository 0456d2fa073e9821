"""A parent joins a child while it holds the lock that the child needs."""

import multiprocessing

import stage


def update(lock):
    with lock:  # here
        pass


context = multiprocessing.get_context("fork")
shared = context.Lock()
for wrong in stage.steps():
    child = context.Process(target=update, args=(shared,))
    with shared:
        child.start()
        if wrong:
            child.join()  # here
    child.join()
