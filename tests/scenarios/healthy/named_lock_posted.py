"""The job takes a multiprocessing lock twice. A service outside opens it by name and posts."""

import ctypes
import multiprocessing

import stage


def grant(name):
    libc = ctypes.CDLL(None)
    libc.sem_open.restype = ctypes.c_void_p
    libc.sem_post(ctypes.c_void_p(libc.sem_open(name.encode(), 0)))


stage.from_outside(grant)
quota = multiprocessing.get_context("spawn").Lock()
quota.acquire()
stage.leave_note(quota._semlock.name)
quota.acquire()
