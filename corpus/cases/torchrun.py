"""The scenarios of the test suite, through the `rankle` command."""

from case import Case
from faults import FAULTS
from jobs import torchrun

CASES = [
    Case(
        fault.script,
        torchrun(fault.script, ranks=fault.ranks),
        fault.verdict,
        fault.code,
        fault.culprits,
        fault.mentions,
        attach_when_ready=fault.ranks,
    )
    for fault in FAULTS
]
