"""Ranks that are slow. The other programs here are started in ways of their own, by their tests."""

from case import Case
from jobs import torchrun

SLOW_STEPS = Case("slow_steps", torchrun("slow_steps"), "healthy", attach_when_ready=2)
PREPROCESSING = Case(
    "preprocessing",
    torchrun("preprocessing", "3600"),
    "stall",
    "rank-busy",
    (0,),
    ("rank 0 is still running",),
    waiting=(1,),
    marks_line=False,
    twin_verdicts=(),
    attach_when_ready=2,
)
CASES = [SLOW_STEPS, PREPROCESSING]
