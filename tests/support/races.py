"""Builds each racy scenario, and judges what a hunt finds in it."""

import subprocess
from dataclasses import dataclass

from case import Case
from scenarios.racy.cases import CASES


@dataclass(frozen=True)
class Race:
    case: Case

    @property
    def source(self):
        return self.case.name

    def command(self, folder):
        if self.source.endswith(".py"):
            return self.case.arguments()
        program = folder / self.source.removesuffix(".cpp")
        options = ["-g", "-O1", "-pthread", "-o", program]
        subprocess.run(["c++", *options, *self.case.arguments()], check=True)
        return [str(program)]

    def is_found_by(self, finding):
        is_mentioned = all(phrase in finding["headline"] for phrase in self.case.mentions)
        return finding["code"] == self.case.code and is_mentioned

    def has_window_in(self, finding):
        callers = (place for site in finding["window"] for place in site["places"][:2])
        return any(place["function"] in self.case.window for place in callers)


RACES = [Race(case) for case in CASES]
