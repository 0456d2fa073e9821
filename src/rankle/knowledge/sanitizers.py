"""What a sanitizer's frames in a stack mean."""

import re
from collections.abc import Sequence
from itertools import takewhile

from rankle.knowledge import glibc
from rankle.knowledge.framework import any_named
from rankle.model.threads import Frame

_NAMES = {"tsan": "Thread", "asan": "Address", "lsan": "Leak", "msan": "Memory"}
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


def is_runtime(frame: Frame) -> bool:
    """Whether a frame is the sanitizer's, or the C or C++ library's."""
    return glibc.is_runtime(frame) or bool(
        _OWN_LIBRARY.search(glibc.library_name(frame))
        or _OWN_SOURCE.search(frame.file or "")
        or _INTERCEPTOR.search(frame.function)
    )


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
