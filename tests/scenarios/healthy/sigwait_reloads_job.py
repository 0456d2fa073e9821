"""Start-up deadlocks. A thread in `sigwait` gets an operator's SIGHUP and restarts the job."""

import os
import signal
import sys
import threading

import stage


def reload_on_request():
    signal.sigwait({signal.SIGHUP})
    os.execv(sys.executable, [sys.executable, __file__, "reloaded"])


def cross(mine, theirs):
    with mine:
        both.wait()
        with theirs:
            pass


stage.from_outside(lambda pid: os.kill(int(pid), signal.SIGHUP))
if "reloaded" not in sys.argv:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    config, routes, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
    threading.Thread(target=reload_on_request, daemon=True).start()
    threading.Thread(target=cross, args=(routes, config)).start()
    stage.leave_note(os.getpid())
    cross(config, routes)
