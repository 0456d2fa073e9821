"""A parent joins a child whose queue it has not read."""

import multiprocessing

import stage


def produce(results):
    results.put(bytes(1_000_000))


context = multiprocessing.get_context("fork")
for wrong in stage.steps():
    results = context.Queue()
    child = context.Process(target=produce, args=(results,))
    child.start()
    if wrong:
        child.join()  # here
    results.get()
    child.join()
