"""Rank 0 enters an evaluation barrier alone and rank 1 the next step. Both serve health checks."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import stage
import torch
import torch.distributed as dist


class Health(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


rank = stage.join_job()
evaluation = dist.new_group()
server = HTTPServer(("127.0.0.1", 0), Health)
threading.Thread(target=server.serve_forever, daemon=True).start()
stage.ready()
if rank == 0:
    dist.barrier(evaluation)
dist.all_reduce(torch.ones(4))
