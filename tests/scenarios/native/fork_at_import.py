"""A module that forks as it is imported."""

import os

child = os.fork()  # here
if child == 0:
    os._exit(0)
os.waitpid(child, 0)
