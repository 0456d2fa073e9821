"""A child fills its pipe, which a thread begins to read only later, through a helper."""

import subprocess
import threading
import time

import stage

child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)


def drain():
    child.stdout.read()


def later(seconds):
    time.sleep(seconds)
    drain()


threading.Thread(target=later, args=(stage.spell(),)).start()
child.wait()
