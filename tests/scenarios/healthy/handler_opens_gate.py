"""An operator's SIGUSR2 releases the lock that the job waits at."""

import os
import signal
import threading

import stage

stage.from_outside(lambda pid: os.kill(int(pid), signal.SIGUSR2))
gate = threading.Lock()
signal.signal(signal.SIGUSR2, lambda *_: gate.release())
gate.acquire()
stage.leave_note(os.getpid())
gate.acquire()
