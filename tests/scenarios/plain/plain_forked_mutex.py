"""A child takes a native mutex that another thread held at the fork."""

import ctypes
import os
import threading

import stage

libc = ctypes.CDLL(None)
mutex = ctypes.create_string_buffer(64)
for wrong in stage.steps():
    if wrong:
        holder = threading.Thread(target=libc.pthread_mutex_lock, args=(mutex,))
        holder.start()
        holder.join()
    if (child := os.fork()) == 0:
        libc.pthread_mutex_lock(mutex)  # here
        os._exit(0)
    os.waitpid(child, 0)
