"""Jobs that look stuck for a while, and then finish. Those named rank_* have two ranks."""

import sys

from case import CORPUS, Case
from jobs import torchrun

_IN_CI = ("rank_serves_requests", "rank_probe_times_out", "script_retries")


def _case(program):
    launcher = torchrun("")[:-1] if program.stem.startswith("rank_") else [sys.executable]
    return Case(
        program.stem,
        [*launcher, str(program)],
        "healthy",
        looks_stuck=True,
        beside=[sys.executable, str(program), "outside"] * ("from_outside" in program.read_text()),
        in_ci=program.stem in _IN_CI,
    )


CASES = [_case(program) for program in sorted(CORPUS.glob("programs/healthy/*.py"))]
