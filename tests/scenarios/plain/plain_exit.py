"""The program leaves its loop early, and does not tell its uploader to stop."""

import queue
import threading

import stage

uploads = queue.Queue()


def upload():
    while uploads.get() is not None:  # here
        pass


threading.Thread(target=upload).start()
for wrong in stage.steps():
    if wrong:
        break
    uploads.put(wrong)
else:
    uploads.put(None)
