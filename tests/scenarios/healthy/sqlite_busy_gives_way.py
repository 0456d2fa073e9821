"""A Python lock and a database's write lock are crossed, until SQLite's busy handler gives up."""

import sqlite3
import threading

import stage

cache, both = threading.Lock(), threading.Barrier(2)


def record():
    database = sqlite3.connect(stage.path("runs.db"), timeout=stage.spell())
    with cache:
        both.wait()
        try:
            database.execute("begin immediate")
        except sqlite3.OperationalError:
            print("metrics dropped")


database = sqlite3.connect(stage.path("runs.db"))
database.execute("begin immediate")
threading.Thread(target=record).start()
both.wait()
with cache:
    database.commit()
