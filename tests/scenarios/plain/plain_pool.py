"""A task waits for another that is queued behind it."""

from concurrent.futures import ThreadPoolExecutor

import stage

pool = ThreadPoolExecutor(1 if stage.FAULTY else 2)


def outer(nested):
    return pool.submit(int).result() if nested else 0  # here


for wrong in stage.steps():
    pool.submit(outer, wrong or not stage.FAULTY).result()  # here
