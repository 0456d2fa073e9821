"""The scenarios of the test suite, and a functional collective, on other releases of PyTorch."""

from dataclasses import replace

from cases import torchrun, trainers

# 2.4 has no recorder for Gloo. That of 2.10 is off unless it is given a size.
_RELEASES = {"torch-2.4": {}, "torch-2.10": {"TORCH_FR_BUFFER_SIZE": "2000"}}
_PORTABLE = [*torchrun.CASES, *(c for c in trainers.CASES if c.name == "dtensor_functional")]

CASES = [
    replace(
        case,
        name=f"{environment}/{case.name}",
        command=("{prefix}/bin/python", *case.command[1:]),
        environment=environment,
        variables={**case.variables, **variables},
        in_ci=False,
    )
    for environment, variables in _RELEASES.items()
    for case in _PORTABLE
]
