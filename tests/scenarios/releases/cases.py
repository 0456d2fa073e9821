"""The faults under torchrun, and a functional collective, on other releases of PyTorch."""

from dataclasses import replace

from case import named
from scenarios.torchrun import cases as torchrun
from scenarios.trainers import cases as trainers

# 2.4 has no recorder for Gloo. Those of 2.8 and 2.10 are off unless they are given a size.
_RECORDER, _NO_GPU = {"TORCH_FR_BUFFER_SIZE": "2000"}, {"CUDA_VISIBLE_DEVICES": ""}
_RELEASES = {
    "torch-2.4": {},
    "cuda-2.8": _RECORDER | _NO_GPU,
    "torch-2.10": _RECORDER,
    "cuda-2.16": _NO_GPU,
}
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
