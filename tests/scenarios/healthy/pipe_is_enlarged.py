"""A parent waits for a child that has filled their pipe. A tuner thread enlarges the pipe."""

import fcntl
import subprocess
import sys
import threading
import time

import stage

F_SETPIPE_SZ = 1031


def tune(descriptor, seconds):
    time.sleep(seconds)
    fcntl.fcntl(descriptor, F_SETPIPE_SZ, 1 << 19)


child = subprocess.Popen([sys.executable, "-c", "print('x' * 200000)"], stdout=subprocess.PIPE)
threading.Thread(target=tune, args=(child.stdout.fileno(), stage.spell()), daemon=True).start()
child.wait()
assert len(child.stdout.read()) == 200001
