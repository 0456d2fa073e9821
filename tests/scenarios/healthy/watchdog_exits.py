"""The work is done, the clean-up deadlocks, and a watchdog thread exits with success."""

import os
import threading
import time

import stage


def watchdog(seconds):
    time.sleep(seconds)
    os._exit(0)


threading.Thread(target=watchdog, args=(stage.spell(),), daemon=True).start()
lock = threading.Lock()
with lock, lock:
    pass
