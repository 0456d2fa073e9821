"""The import that hangs under GCC 11's ThreadSanitizer, and `--sanitize thread`.

With one usable processor OpenBLAS starts no threads, and there is no hang to find.
"""

import platform

import jobs
from case import Case

# Two BLAS threads, whatever OMP_NUM_THREADS says.
VARIABLES = {"PYTHONPATH": "{prefix}/packages", "OPENBLAS_NUM_THREADS": "2"}
OLD_RUNTIME = "{prefix}/lib/libtsan.so.0"
# That runtime cannot start where the kernel randomises addresses widely.
BY_HAND = ("setarch", platform.machine(), "-R", "env", f"LD_PRELOAD={OLD_RUNTIME}", "python")
SANITIZE = ("--sanitize", "thread")
HANG = ("`fork`", "OpenBLAS's fork handler", "ThreadSanitizer", "OPENBLAS_NUM_THREADS=1")
RACE = [jobs.program("tsan_race.sh"), jobs.program("tally.c"), *jobs.torchrun("tsan_race")]


def hang(name, program, *mentions, **how):
    command = [*BY_HAND, jobs.program(program)]
    expected = "deadlock", "fork-handler", (0,), (*HANG, *mentions)
    how |= {"environment": "tsan-11", "variables": VARIABLES}
    return Case(name, command, *expected, twin_verdicts=(), **how)


def finishes(name, variables, *, in_ci):
    return Case(
        name,
        ["python", jobs.program("tsan_import")],
        "healthy",
        environment="tsan-11",
        variables=VARIABLES | variables,
        run_options=SANITIZE,
        in_ci=in_ci,
    )


CASES = [
    hang("import_hang", "tsan_import", "_internal.common_utils:", attach_when_ready=1, in_ci=True),
    hang("subprocess_hang", "tsan_subprocess", attach_when_ready=1),
    hang("subprocess_hang_watched", "tsan_subprocess", in_ci=True),
    finishes("import_gcc11", {"RANKLE_SANITIZER_RUNTIME": OLD_RUNTIME}, in_ci=True),
    finishes("import_system_gcc", {}, in_ci=False),
    Case(
        "planted_race",
        RACE,
        "failure",
        "data-race",
        (0, 1),
        ("in `add_batch`", "in `count`", "2 times"),
        run_options=SANITIZE,
        in_ci=True,
    ),
]
