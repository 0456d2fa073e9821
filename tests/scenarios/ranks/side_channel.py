"""Rank 0 waits for a word on a socket of its own, which rank 1 sends only after a collective."""

import socket
import sys

import stage
import torch.distributed as dist

rank = stage.join_job()
address = sys.argv[1], 29600
server = socket.create_server(address) if rank == 1 else None
dist.barrier()
channel = server.accept()[0] if server else socket.create_connection(address)
for wrong in stage.steps():
    if rank == 0:
        channel.recv(1)  # here
    elif not wrong:
        channel.send(b".")
    dist.barrier()
