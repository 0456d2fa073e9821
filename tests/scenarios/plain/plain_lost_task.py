"""A worker of a pool dies with its task."""

import multiprocessing
import os

import stage


def work(wrong):
    if wrong:
        os._exit(9)


with multiprocessing.get_context("fork").Pool(1) as pool:
    for wrong in stage.steps():
        pool.apply(work, [wrong])  # here
