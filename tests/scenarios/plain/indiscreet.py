"""A job whose names, lines and messages hold secrets and markup. With `raise` it fails."""

import os
import sys
import threading

import stage

MARKUP = (
    "<img src=x onerror=alert(1)></script>[link](http://x.invalid)```\x1b[2J\u202e @all|\n# title"
)
SECRETS = f"{os.environ['DATA_TOKEN']} {sys.argv[sys.argv.index('--token') + 1]} {os.environ['DB']}"
first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
SOURCE = """def take(outer, inner):
    with outer:
        both.wait()
        stage.ready()
        with inner:  # <script>alert(2)</script> password='hunter2hunter2'
            pass
"""
with open(path := stage.path("<b id=planted>`*x*`.py"), "w") as file:
    file.write(SOURCE)
exec(compile(SOURCE, path, "exec"))

print("logging in with", SECRETS, flush=True)
if "raise" in sys.argv:
    raise ValueError(f"{SECRETS} {MARKUP}")
take = globals()["take"]
threading.Thread(target=take, args=(second, first), name=f"{SECRETS} {MARKUP}").start()
take(first, second)
