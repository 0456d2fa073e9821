"""Native code keeps the GIL while it watches the clock, and starves a heartbeat."""

import threading
import time

import stage


def heartbeat():
    while True:
        time.sleep(0.05)


threading.Thread(target=heartbeat, daemon=True).start()
stage.native(keep_gil=True).poll_clock(int(stage.spell()))
