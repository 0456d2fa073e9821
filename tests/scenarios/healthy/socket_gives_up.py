"""Two processes both read a socket, and the kernel's SO_RCVTIMEO ends one's wait."""

import os
import socket
import struct

import stage

ours, theirs = socket.socketpair()
if (child := os.fork()) == 0:
    theirs.recv(1)
    os._exit(0)
ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", int(stage.spell()), 0))
try:
    ours.recv(1)
except BlockingIOError:
    ours.send(b"?")
os.waitpid(child, 0)
