"""Two threads take two locks in opposite orders, and one gives up after more than 30 s."""

import threading

import stage

index, shards, both = threading.Lock(), threading.Lock(), threading.Barrier(2)


def compact():
    with shards:
        both.wait()
        with index:
            pass


worker = threading.Thread(target=compact)
worker.start()
with index:
    both.wait()
    if shards.acquire(timeout=stage.spell() + 22):
        shards.release()
worker.join()
