"""Two threads cross two locks. A heartbeat only logs, but a log handler frees one after a while."""

import logging
import threading
import time

import stage


class Breaker(logging.Handler):
    beats = 0

    def emit(self, record):
        self.beats += 1
        if self.beats == 20:
            first.release()


def heartbeat(pause):
    while True:
        time.sleep(pause)
        logging.getLogger("job").warning("alive")


def flush():
    with second:
        both.wait()
        first.acquire()


first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
logging.getLogger().addHandler(Breaker())
threading.Thread(target=heartbeat, args=(stage.spell() / 20,), daemon=True).start()
threading.Thread(target=flush).start()
with first:
    both.wait()
    with second:
        print("flushed")
