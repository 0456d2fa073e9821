"""Sanitizers: their frames, locks and options, and what the calls that they intercept do."""

import re
from collections.abc import Sequence
from itertools import takewhile

from rankle.knowledge import glibc
from rankle.knowledge.framework import any_named
from rankle.model.threads import Frame

DEFAULT_OPTIONS = (
    # A data loader's workers are forks that start threads.
    "die_after_fork=0",
    # Crashes are for faulthandler and for Rankle's own handler.
    *(f"handle_{name}=0" for name in ("segv", "sigbus", "sigfpe", "sigill", "abort")),
    # Daemon threads and faulthandler would be reported in every job.
    *("report_thread_leaks=0", "report_signal_unsafe=0"),
    # The default, a second, would be added to every child process.
    "atexit_sleep_ms=200",
    "allocator_may_return_null=1",
)
KEEP_EXIT_STATUS = ("exitcode=0", "abort_on_error=1")
"""A launcher ends all ranks when one exits with 66. But the runtime's fatal errors use the same
status, and must not look like success."""
READABLE_REPORTS = (
    'stack_trace_format="    #%n %f %S (%m+%o)"',
    *("color=never", "strip_path_prefix=''", "log_exe_name=0"),
)
PURE_LAUNCHERS = (
    *("torchrun", "torch.distributed.run", "torch.distributed.launch", "horovodrun"),
    *("accelerate-launch", "deepspeed", "deepspeed.launcher.launch"),
)
"""Scripts and modules that start each rank as a new program, and run none of the job's code."""
GIVES_UP = re.compile(
    r"(FATAL|ERROR): ThreadSanitizer.*"
    r"|ThreadSanitizer:? (CHECK failed|starting new threads|dup thread).*"
)
ADDRESSES_CLASH = re.compile(r"unexpected memory mapping|incompatible memory layout|personality")
OPENMP_LIBRARY = re.compile(r"^lib[gi]?omp")

_NAMES = {"tsan": "Thread", "asan": "Address", "lsan": "Leak", "msan": "Memory"}
_THREAD_RUNTIME = re.compile(r"(^|/)lib(tsan|clang_rt\.tsan)[^/]*\.so[\d.]*$")
# The runtime has its own versions of these, in which a thread waits for the program's code.
_WAITS_FOR_INITIALISER = re.compile(r"guard_acquire|pthread_once")
_REPORTING = re.compile(r"Report|Symboliz")
_OWN_LIBRARY = re.compile(r"^lib(tsan|clang_rt)")
_OWN_SOURCE = re.compile(r"libsanitizer/|compiler-rt/|(^|/)(tsan|sanitizer_common)_\w+\.\w+$")
# Clang links its runtime into the program, so that only the name gives an interceptor away.
_INTERCEPTOR = re.compile(
    r"^(__tsan|__sanitizer|_+interceptor_|operator (new|delete))"
    r"|^(malloc|calloc|realloc|free|mem(cpy|move|set|cmp)|close)$"
)
_DESTROYED = (
    (re.compile(r"pthread_cond_destroy"), "a condition variable"),
    (re.compile(r"pthread_(mutex|rwlock|spin)_destroy"), "a mutex"),
    (re.compile(r"operator delete|(^|_)(free|munmap)$"), "memory"),
    (re.compile(r"(^|_)close$"), "a file descriptor"),
)
_USES = (
    (re.compile(r"pthread_cond_(signal|broadcast)"), "notifying"),
    (re.compile(r"pthread_cond_\w*wait"), "waiting on"),
    (re.compile(r"pthread_\w+_unlock"), "unlocking"),
    (re.compile(r"pthread_\w+lock$"), "locking"),
)


def is_runtime(frame: Frame) -> bool:
    """Whether a frame is the sanitizer's, or the C or C++ library's."""
    return glibc.is_runtime(frame) or bool(
        _OWN_LIBRARY.search(glibc.library_name(frame))
        or _OWN_SOURCE.search(frame.file or "")
        or _INTERCEPTOR.search(frame.function)
    )


def is_thread_runtime(path: str) -> bool:
    return _THREAD_RUNTIME.search(path) is not None


def locks_across_fork_handlers(library: str) -> bool:
    """Up to GCC 11 the runtime takes its locks around all of `fork`, handlers included."""
    return library.startswith("libtsan.so.0")


def name_in(frames: Sequence[Frame]) -> str | None:
    """The sanitizer that has frames in a stack."""
    own = [f"{glibc.library_name(f)} {f.function}" for f in frames if glibc.in_sanitizer(f)]
    kinds = (kind for text in own for short, kind in _NAMES.items() if short in text)
    return next((f"{kind}Sanitizer" for kind in kinds), "a sanitizer" if own else None)


def runs_own_code(frames: Sequence[Frame]) -> bool:
    """Whether a thread is in the runtime itself, not in a call that the runtime only passes on."""
    inner = list(takewhile(glibc.is_runtime, frames))
    if not inner or any_named(inner, _WAITS_FOR_INITIALISER):
        return False
    own = [frame for frame in inner if glibc.in_sanitizer(frame)]
    return glibc.in_sanitizer(inner[0]) or any_named(own, _REPORTING)


def keeps_house(frames: Sequence[Frame]) -> bool:
    """Whether this is the runtime's own thread, which wakes ten times a second."""
    sleeps = any("sleep" in frame.function.lower() for frame in frames[:4])
    return sleeps and any(map(glibc.in_sanitizer, frames)) and not glibc.above_runtime(frames)


def holds_locks_for_fork(frames: Sequence[Frame]) -> bool:
    depth = next((i for i, frame in enumerate(frames) if glibc.FORKING.search(frame.function)), 0)
    callers = frames[depth : depth + 4] if depth else ()
    return any(locks_across_fork_handlers(glibc.library_name(frame)) for frame in callers)


def destroyed_by(innermost: str, caller: str) -> str | None:
    """What an access destroys, from its innermost function and the first outside the runtime."""
    known = next((what for pattern, what in _DESTROYED if pattern.search(innermost)), None)
    return known or ("an object" if "::~" in f"::{caller}" else None)


def use_by(innermost: str) -> str | None:
    return next((verb for pattern, verb in _USES if pattern.search(innermost)), None)
