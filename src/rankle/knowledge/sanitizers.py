"""ThreadSanitizer: its own frames, and what the calls that it intercepts do."""

import re

from rankle.knowledge import glibc
from rankle.model.threads import Frame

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


def destroyed_by(innermost: str, caller: str) -> str | None:
    """What an access destroys, from its innermost function and the first outside the runtime."""
    known = next((what for pattern, what in _DESTROYED if pattern.search(innermost)), None)
    return known or ("an object" if "::~" in f"::{caller}" else None)


def use_by(innermost: str) -> str | None:
    return next((verb for pattern, verb in _USES if pattern.search(innermost)), None)
