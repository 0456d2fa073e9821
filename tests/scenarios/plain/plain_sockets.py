"""Two processes each read a socket before they write. Argument: tcp or unix."""

import os
import socket
import sys

import stage

if "tcp" in sys.argv:
    with socket.create_server(("127.0.0.1", 0)) as server:
        ours = socket.create_connection(server.getsockname())
        theirs, _ = server.accept()
else:
    ours, theirs = socket.socketpair()
if os.fork() == 0:
    ours.close()
    while theirs.recv(1):  # here
        theirs.send(b"!")
    os._exit(0)
theirs.close()
for wrong in stage.steps():
    if not wrong:
        ours.send(b"?")
    ours.recv(1)  # here
