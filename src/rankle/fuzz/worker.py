"""What each rank runs. It is copied out of Rankle, and may meet a Python as old as 3.8.

It reads one JSON value a line from the search: first a backend's setup, then programs.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import traceback
import warnings
from typing import Any

PROGRAM = "<program>"


def serve() -> None:
    warnings.simplefilter("ignore")
    link = socket.socket(socket.AF_UNIX)
    link.connect(os.path.join(os.path.dirname(os.path.abspath(__file__)), "socket"))
    orders = map(json.loads, link.makefile("rb"))
    names: dict[str, Any] = {}
    exec(next(orders), names)
    strict_check, wrong = names["check"], []

    def check(result: Any, expected: Any) -> None:
        # The program goes on, since the other ranks would otherwise hang.
        try:
            strict_check(result, expected)
        except AssertionError:
            difference = _difference(result.tolist(), expected.tolist())
            wrong.append({"line": sys._getframe(1).f_lineno, "text": difference})

    names["check"] = check
    link.sendall(json.dumps([names["rank"], names["size"]]).encode() + b"\n")
    for source, repeats in orders:
        answer: dict[str, Any] = {}
        try:
            code = compile(source, PROGRAM, "exec")
            for _ in range(repeats):
                exec(code, dict(names))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            line = next((frame.lineno for frame in frames if frame.filename == PROGRAM), 1)
            answer = {"line": line, "text": str(error)[:2000], "error": type(error).__name__}
        link.sendall(json.dumps(wrong[0] if wrong else answer).encode() + b"\n")
        wrong.clear()


def _difference(got: list[float], expected: list[float]) -> str:
    if len(got) != len(expected):
        return f"{len(got)} elements, not {len(expected)}"
    bad = [index for index in range(len(got)) if got[index] != expected[index]]
    if not bad:
        return "the right values in another dtype"
    at = bad[0]
    return f"{got[at]} at index {at}, not {expected[at]} ({len(bad)} of {len(got)} are wrong)"


if __name__ == "__main__":
    serve()
    # A backend's own farewell would wait for ranks that have gone.
    os._exit(0)
