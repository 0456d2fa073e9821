"""The main thread wants a lock that its own suspended generator holds. A thread drains it."""

import threading
import time

import stage

table = threading.Lock()


def rows():
    with table:
        yield from range(11)


def prefetch(source, pause):
    for _ in source:
        time.sleep(pause)


cursor = rows()
next(cursor)
threading.Thread(target=prefetch, args=(cursor, stage.spell() / 10)).start()
with table:
    print("vacuumed")
