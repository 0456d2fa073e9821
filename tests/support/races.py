"""Each racy program, with what a hunt must find in it."""

import subprocess
import sys
from dataclasses import dataclass

from jobs import SCENARIOS

RACY = SCENARIOS / "racy"


@dataclass(frozen=True)
class Race:
    source: str
    code: str
    mention: str
    faulty_functions: tuple[str, ...]

    def command(self, folder):
        if self.source.endswith(".py"):
            return [sys.executable, str(RACY / self.source)]
        program = folder / self.source.removesuffix(".cpp")
        options = ["-g", "-O1", "-pthread", "-o", program]
        subprocess.run(["c++", *options, RACY / self.source], check=True)
        return [str(program)]

    def is_found_by(self, finding):
        return finding["code"] == self.code and self.mention in finding["headline"]

    def has_window_in(self, finding):
        callers = (place for site in finding["window"] for place in site["places"][:2])
        return any(place["function"] in self.faulty_functions for place in callers)


RACES = [
    Race("published_early.cpp", "uncaught-cpp-exception", "std::out_of_range", ("submit",)),
    Race("freed_at_shutdown.cpp", "crash", "SIGSEGV", ("flush",)),
    Race("lost_wakeup.cpp", "nobody-to-wake", "await_batch", ("await_batch",)),
    Race("inverted_locks.py", "lock-order", "opposite orders", ("insert", "evict")),
    Race("check_then_act.py", "uncaught-exception", "2 connections", ("connection_to",)),
    Race("checkpoint_after_barrier.py", "uncaught-exception", "IndexError", ("save_checkpoint",)),
]
