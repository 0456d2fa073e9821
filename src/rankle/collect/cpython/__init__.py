"""Reads a CPython interpreter from outside, without stopping it.

pystack gives frames and the text of simple locals. Finding who holds a lock, who can set an
event or who is in a process group takes the objects themselves, so they are read here. pystack
serves the interpreters whose layout is not listed.
"""
