"""Two threads cross two locks, while a heartbeat logs and a SIGTERM handler would set a flag."""

import logging
import signal
import threading
import time

import stage


def heartbeat():
    while not stopping.is_set():
        logging.getLogger("job").info("alive")
        time.sleep(1)


def checkpoint():
    with optimizer:
        both.wait()
        with weights:
            pass


logging.basicConfig(level=logging.INFO)
weights, optimizer = threading.Lock(), threading.Lock()
both, stopping = threading.Barrier(2), threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
threading.Thread(target=heartbeat, daemon=True).start()
threading.Thread(target=checkpoint).start()
stage.ready()
with weights:
    both.wait()
    with optimizer:
        pass
