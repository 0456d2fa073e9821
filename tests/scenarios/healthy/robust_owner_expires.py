"""Two processes cross robust mutexes. One dies of an unhandled alarm, and the other recovers."""

import ctypes
import errno
import mmap
import multiprocessing
import os
import signal

import stage

libc = ctypes.CDLL(None)
memory = mmap.mmap(-1, 128)
index, data = ((ctypes.c_char * 64).from_buffer(memory, at) for at in (0, 64))
kind = (ctypes.c_long * 2)()
libc.pthread_mutexattr_init(kind)
libc.pthread_mutexattr_setpshared(kind, 1)
libc.pthread_mutexattr_setrobust(kind, 1)
for mutex in index, data:
    libc.pthread_mutex_init(mutex, kind)
both = multiprocessing.Barrier(2)
if os.fork() == 0:
    libc.pthread_mutex_lock(data)
    both.wait()
    signal.setitimer(signal.ITIMER_REAL, stage.spell())
    libc.pthread_mutex_lock(index)
    os._exit(1)
libc.pthread_mutex_lock(index)
both.wait()
assert libc.pthread_mutex_lock(data) == errno.EOWNERDEAD
libc.pthread_mutex_consistent(data)
os.wait()
