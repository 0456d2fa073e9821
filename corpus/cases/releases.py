"""The scenarios of the test suite on other releases of PyTorch."""

from case import Case
from faults import FAULTS
from jobs import torchrun

CASES = [
    Case(
        f"{environment}/{fault.script}",
        ["{prefix}/bin/python", *torchrun(fault.script, ranks=fault.ranks)[1:]],
        fault.verdict,
        fault.code,
        fault.culprits,
        fault.mentions,
        environment=environment,
        attach_when_ready=fault.ranks,
    )
    for environment in ("torch-2.4", "torch-2.10")
    for fault in FAULTS
]
