"""Three stages hold each other's locks in a ring, beside a read-only metrics server."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import stage


class Metrics(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"batches %d\n" % len(done))


def move(number):
    with buffers[number]:
        everyone.wait()
        with buffers[(number + 1) % 3]:
            done.append(number)


buffers, everyone, done = [threading.Lock() for _ in range(3)], threading.Barrier(3), []
server = ThreadingHTTPServer(("127.0.0.1", 0), Metrics)
threading.Thread(target=server.serve_forever, daemon=True).start()
workers = [threading.Thread(target=move, args=(number,)) for number in range(3)]
for worker in workers:
    worker.start()
stage.ready()
for worker in workers:
    worker.join()
