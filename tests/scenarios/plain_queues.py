"""Two threads each wait for the other's queue."""

import queue
import threading

import stage

requests, replies = queue.Queue(), queue.Queue()


def serve():
    while True:
        replies.put(requests.get())  # here


threading.Thread(target=serve, daemon=True).start()
for wrong in stage.steps():
    if not wrong:
        requests.put(1)
    replies.get()  # here
