"""A child fills a pipe that nobody reads, and a timer kills it."""

import subprocess
import threading

import stage

child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
threading.Timer(stage.spell(), child.kill).start()
child.wait()
