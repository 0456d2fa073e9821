"""Two threads each wait for the other's queue."""

import queue
import sys
import threading

import stage

Queue = queue.SimpleQueue if "simple" in sys.argv else queue.Queue
requests, replies = Queue(), Queue()


def serve():
    while True:
        replies.put(requests.get())  # here


threading.Thread(target=serve, daemon=True).start()
for wrong in stage.steps():
    if not wrong:
        requests.put(1)
    replies.get()  # here
