"""The job parks until a person presses Ctrl-C, and then finishes well."""

import os
import signal
import threading

import stage

stage.from_outside(lambda pid: os.kill(int(pid), signal.SIGINT))
signal.signal(signal.SIGINT, signal.default_int_handler)
stage.leave_note(os.getpid())
try:
    threading.Event().wait()
except KeyboardInterrupt:
    print("saved")
