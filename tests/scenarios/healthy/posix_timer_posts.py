"""The only Python thread waits on a C semaphore, which libc's own timer thread will post."""

import ctypes
import struct

import stage

libc = ctypes.CDLL(None)
SIGEV_THREAD, CLOCK_MONOTONIC = 2, 1
tokens = (ctypes.c_long * 8)()
libc.sem_init(tokens, 0, 0)
post = ctypes.cast(libc.sem_post, ctypes.c_void_p).value
event = struct.pack("PiiPP", ctypes.addressof(tokens), 0, SIGEV_THREAD, post, 0).ljust(64, b"\0")
timer = ctypes.c_void_p()
assert libc.timer_create(CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
assert libc.timer_settime(timer, 0, struct.pack("4l", 0, 0, int(stage.spell()), 1), None) == 0
while libc.sem_wait(tokens):
    pass
