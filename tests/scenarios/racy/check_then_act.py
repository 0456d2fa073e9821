"""Two threads both find that there is no connection yet, and both open one."""

import contextlib
import sys
import threading

guard = threading.Lock() if "healthy" in sys.argv else contextlib.nullcontext()
connections, opened = {}, []


def open_connection(host):
    opened.append(host)
    return object()


def connection_to(host):
    with guard:
        if host not in connections:
            connections[host] = open_connection(host)
        return connections[host]


threads = [threading.Thread(target=connection_to, args=("store",)) for _ in range(2)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
assert len(opened) == 1, f"{len(opened)} connections were opened"
