"""A finalizer takes the lock that the code which triggered it holds."""

import threading

import stage

registry_lock = threading.Lock()


class Handle:
    def __del__(self):
        with registry_lock:  # here
            pass


for wrong in stage.steps():
    handles = [Handle()]
    with registry_lock:
        if wrong:
            handles.clear()
    handles.clear()
