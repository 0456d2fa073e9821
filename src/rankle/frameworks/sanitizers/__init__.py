"""Sanitizers: their libraries, and what the calls that they intercept do."""

import re

OPENMP_LIBRARY = re.compile(r"^lib[gi]?omp")

_THREAD_RUNTIME = re.compile(r"(^|/)lib(tsan|clang_rt\.tsan)[^/]*\.so[\d.]*$")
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


def is_thread_runtime(path: str) -> bool:
    return _THREAD_RUNTIME.search(path) is not None


def destroyed_by(innermost: str, caller: str) -> str | None:
    """What an access destroys, from its innermost function and the first outside the runtime."""
    known = next((what for pattern, what in _DESTROYED if pattern.search(innermost)), None)
    return known or ("an object" if "::~" in f"::{caller}" else None)


def use_by(innermost: str) -> str | None:
    return next((verb for pattern, verb in _USES if pattern.search(innermost)), None)
