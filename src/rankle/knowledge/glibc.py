"""The C and C++ runtimes, and the thread pools of numeric libraries."""

import re
import signal
from collections.abc import Sequence

from rankle.knowledge import preloads
from rankle.knowledge.framework import Framework
from rankle.model.interning import once_for_each_stack
from rankle.model.threads import Frame, WaitKind

# `struct __pthread_mutex_s` in bits/struct_mutex.h: __lock, __count, __owner.
MUTEX_OWNER_OFFSET = 8
# The `tid` of `struct pthread` (nptl/descr.h), which a pthread_t points at.
PTHREAD_TID_OFFSET = {"x86_64": 720, "aarch64": 208}

LOCKS_MUTEX = re.compile(r"pthread_mutex_(timed|clock)?lock|pthread_mutex_cond_lock")
TERMINATES = re.compile(r"std::terminate|__cxa_throw|__cxa_rethrow|terminate_handler|_Unwind_")
REPORTS = re.compile(
    r"^_*(GI_)*(raise|abort|gsignal|assert_fail\w*|Unwind_\w+)$|ThrowEnforce|torchCheckFail"
    r"|torchInternalAssertFail|terminate_handler|^faulthandler_|^<signal handler"
)
"""Functions that only report a failure."""
FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
YIELDS = re.compile(r"sched_yield|this_thread::yield")
FORKING = re.compile(r"^_*(GI_+)?(libc_)?fork$|run_(pre|post)?fork_handlers")
BLAS_SHUTDOWN = re.compile(r"blas_thread_shutdown")
OPENMP = re.compile(r"^(gomp|GOMP)_|^__kmp")
_FUTEX = r"futex|(cond|sem)_(timed|clock)?wait|pthread_\w*join|^syscall$|Mutex::Lock"
_POLLS = r"(poll|epoll_p?wait|select|read|write|open\w*|recv\w*|send\w*|accept4?)$"
BLOCKING = (
    (re.compile(LOCKS_MUTEX.pattern + r"|mutex::lock|lll_lock_wait"), WaitKind.MUTEX),
    (YIELDS, WaitKind.SPIN),
    (re.compile(_FUTEX), WaitKind.NATIVE),
    (re.compile(r"sleep"), WaitKind.SLEEP),
    (re.compile(r"wait(4|pid|id)$"), WaitKind.CHILD),
    (re.compile(r"flock$|fcntl\w*$"), WaitKind.FILE_LOCK),
    (re.compile(_POLLS), WaitKind.POLL),
)
"""The runtime's functions that block, by how."""

_SANITIZER = re.compile(r"^_+([almt]san|sanitizer|interceptor)(_|::)")
_SANITIZER_LIBRARY = re.compile(r"^lib([alt]san|clang_rt\.[almt]san)[.-]")
_RUNTIME_LIBRARY = re.compile(
    r"^(libc|libpthread|libstdc\+\+|libc\+\+|libc\+\+abi|libgcc_s|libm|librt|ld-linux[\w-]*)[.-]"
    r"|^\[vdso\]"
)
_RUNTIME_FUNCTION = re.compile(
    r"^([^\s(<]+ )?(std|__gnu_cxx|__cxxabiv1)::|^_*(GI_|gthread_|pthread_|futex_|lll_|libc_|cxa_)"
    r"|^(execute_native_thread_routine|_start|start_thread|clone3?|syscall|sched_yield|epoll_wait)$"
)
_RUNTIME_SOURCE = re.compile(
    r"/include/(\S+/)?c\+\+/|libstdc\+\+-v3/|^\./[a-z]+/[\w-]+\.c$|(^|/)(sysdeps|nptl)/"
)
_COMPILERS_SUFFIX = re.compile(r"(\.(lto_priv|part|isra|constprop|cold|llvm)(\.\d+)?)+$")

FRAMEWORK = Framework(
    spinning_libraries=(r"lib([alt]san|clang_rt)\b",),
    native_rests=(r"^blas_thread_server", r"background_thread", r"^thread_main$"),
    service_libraries=(r"^lib[gi]?omp", r"^lib(scipy_)?openblas", r"^libtbb", r"^libcuda\."),
)


def library_name(frame: Frame) -> str:
    return (frame.library or "").rpartition("/")[2]


def is_runtime(frame: Frame) -> bool:
    if preloads.only_passes_through(frame):
        return True
    if in_sanitizer(frame) or (frame.file and _RUNTIME_SOURCE.search(frame.file)):
        return True
    return bool(
        _RUNTIME_LIBRARY.search(library_name(frame)) or _RUNTIME_FUNCTION.search(frame.function)
    )


def in_sanitizer(frame: Frame) -> bool:
    return bool(_SANITIZER.search(frame.function) or _SANITIZER_LIBRARY.search(library_name(frame)))


def in_openblas(frame: Frame) -> bool:
    return "openblas" in library_name(frame)


@once_for_each_stack
def above_runtime(frames: Sequence[Frame]) -> list[Frame]:
    return [frame for frame in frames if not is_runtime(frame)]


def short_name(function: str) -> str:
    """A C++ function's name without its return type, template arguments and parameters."""
    if "::" not in function and "(" not in function:
        return _COMPILERS_SUFFIX.sub("", function)
    name = function.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]", "", name)) != name:
        name = shorter
    words = [word for word in name.split() if word not in ("const", "&&", "&")]
    if "operator" in name or not words:
        return " ".join(words) or function
    return words[-1]


def caller(frames: Sequence[Frame]) -> str:
    """The function that called into the runtime, or its library where it has no name."""
    frame = next(iter(above_runtime(frames)), None)
    if frame is None or frame.function == "??":
        return (frame and library_name(frame)) or "native code"
    return short_name(frame.function)
