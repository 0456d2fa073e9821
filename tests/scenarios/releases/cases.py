"""The faults under torchrun, and a functional collective, on other releases of PyTorch."""

from dataclasses import replace

from case import named
from scenarios.torchrun import cases as torchrun
from scenarios.trainers import cases as trainers

# 2.4 has no recorder for Gloo. That of 2.10 is off unless it is given a size.
_RELEASES = {"torch-2.4": {}, "torch-2.10": {"TORCH_FR_BUFFER_SIZE": "2000"}}
_PORTABLE = [*torchrun.CASES, named("dtensor_functional", trainers.CASES)]

CASES = [
    replace(
        case,
        name=f"{environment}/{case.name}",
        environment=environment,
        variables={**case.variables, **variables},
        in_ci=False,
    )
    for environment, variables in _RELEASES.items()
    for case in _PORTABLE
]
