"""Both ranks wait to receive. A request to rank 0's server makes a new thread send."""

import socket
import socketserver
import threading

import stage
import torch
import torch.distributed as dist

stage.from_outside(lambda port: socket.create_connection(("127.0.0.1", int(port))).close())


def forward():
    dist.send(torch.ones(2), 1)


class Requests(socketserver.BaseRequestHandler):
    def handle(self):
        forward()


if stage.join_job() == 0:
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Requests)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stage.leave_note(server.server_address[1])
    dist.recv(torch.ones(2), 1)
else:
    dist.recv(torch.ones(2), 0)
    dist.send(torch.ones(2), 0)
