"""A parent waits for a child that has filled their pipe, while a thread touches a liveness file."""

import pathlib
import subprocess
import sys
import threading
import time

import stage


def liveness():
    while True:
        pathlib.Path(stage.path("alive")).touch()
        time.sleep(1)


threading.Thread(target=liveness, daemon=True).start()
child = subprocess.Popen([sys.executable, "-c", "print('x' * 2000000)"], stdout=subprocess.PIPE)
stage.ready()
child.wait()
print(len(child.stdout.read()))
