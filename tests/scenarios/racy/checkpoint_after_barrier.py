"""Rank 0 passes the barrier before it has written the file that rank 1 then reads.

The program starts its second rank itself, and their barrier is a pair of sockets.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time

FAULTY = "healthy" not in sys.argv


def barrier(link):
    link.send(b".")
    link.recv(1)


def save_checkpoint(link, path):
    with open(path, "w") as file:
        file.write("step=7")
        if not FAULTY:
            file.flush()
        barrier(link)


def load_checkpoint(link, path):
    barrier(link)
    time.sleep(0.004)  # Stands for building the model.
    with open(path) as file:
        return int(file.read().split("=")[1])


if "CHECKPOINT" in os.environ:
    load_checkpoint(socket.socket(fileno=0), os.environ["CHECKPOINT"])
else:
    os.environ.update(RANK="0", WORLD_SIZE="2")
    mine, theirs = socket.socketpair()
    with tempfile.NamedTemporaryFile() as checkpoint:
        variables = dict(os.environ, RANK="1", CHECKPOINT=checkpoint.name)
        peer = subprocess.Popen([sys.executable, *sys.argv], stdin=theirs, env=variables)
        save_checkpoint(mine, checkpoint.name)
        sys.exit(peer.wait())
