"""Questions that are put to every known framework at once."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import TypeVar

from rankle.frameworks import nccl, torch
from rankle.knowledge import cpython, glibc, plugins, sanitizers
from rankle.knowledge.framework import (
    Backend,
    Framework,
    HiddenCall,
    Stepper,
    Symptom,
    any_at,
    any_named,
)
from rankle.model.interning import once_for_each_stack
from rankle.model.threads import Call, Frame, Motion, Thread, WaitKind

Subject = TypeVar("Subject")
Answer = TypeVar("Answer")

FRAMEWORKS = (*plugins.frameworks().values(), cpython.FRAMEWORK, glibc.FRAMEWORK)


def _either(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns))


def _asking(
    question: Callable[[Framework], Callable[[Subject], Answer | None] | None],
) -> Callable[[Subject], Answer | None]:
    """The first answer that any framework gives."""
    known = plugins.frameworks().items()
    able = [(name, ask) for name, framework in known if (ask := question(framework))]

    def first_answer(subject: Subject) -> Answer | None:
        for name, ask in able:
            try:
                if answer := ask(subject):
                    return answer
            except Exception as error:
                plugins.broken.setdefault(name, plugins.gap_for(name, error))
        return None

    return first_answer


_call_on_stack = _asking(lambda known: known.call_of)
thread_name = _asking(lambda known: known.thread_name)
group_label = _asking(lambda known: known.group_label)

PACKAGES = tuple(package for known in FRAMEWORKS for package in known.packages)
BACKENDS = {backend.name: backend for known in FRAMEWORKS for backend in known.backends}
STACK_WAITS = tuple(wait for known in FRAMEWORKS for wait in known.stack_waits)
ONE_RANK_MARKS = tuple(mark for known in FRAMEWORKS for mark in known.one_rank_marks)
FINAL_CALLS = {name for known in FRAMEWORKS for name in known.final_calls}
LAUNCHER_WAITS = tuple(place for known in FRAMEWORKS for place in known.launcher_waits)
_STEPPERS = tuple(stepper for known in FRAMEWORKS for stepper in known.steppers)
_WORKERS = tuple(worker for known in FRAMEWORKS for worker in known.workers)
RANK_VARIABLES = tuple(names for known in FRAMEWORKS for names in known.rank_variables)
JOB_VARIABLES = tuple(name for known in FRAMEWORKS for name in known.job_variables)
AGREED_SETTINGS = tuple(name for known in FRAMEWORKS for name in known.agreed_settings)
SETTINGS = AGREED_SETTINGS + tuple(name for known in FRAMEWORKS for name in known.local_settings)
_PYTHON_RESTS = tuple(place for known in FRAMEWORKS for place in known.python_rests)
_NATIVE_RESTS = _either(name for known in FRAMEWORKS for name in known.native_rests)
_SERVICE_LIBRARIES = _either(name for known in FRAMEWORKS for name in known.service_libraries)
_CALLING_BACK = _either(name for known in FRAMEWORKS for name in known.calls_back)
_DEVICE_LIBRARIES = _either(name for known in FRAMEWORKS for name in known.device_libraries)
_QUIET_PACKAGES = {name for known in FRAMEWORKS for name in known.quiet_packages}
INTERRUPTS = {name for known in FRAMEWORKS for name in known.interrupts}
_TRANSPORTS = _either(name for known in FRAMEWORKS for name in known.transports)
_LAUNCHERS = _either(name for known in FRAMEWORKS for name in known.launchers)
_HIDDEN_CALLS = tuple(call for known in FRAMEWORKS for call in known.hidden_calls)
_SYMPTOMS = [(kind, re.compile(text)) for known in FRAMEWORKS for kind, text in known.symptoms]

TESTS_RANK = re.compile(
    r"(?<![a-z])(rank|master|main_process|(global|process)_zero|process_index|is_main)(?![a-z])",
    re.IGNORECASE,
)
"""The words with which programs and frameworks ask which rank they are."""
_BUSY = 0.05
_NEVER_A_REST = (WaitKind.GIL, WaitKind.MUTEX, WaitKind.PIPE_WRITE, WaitKind.KERNEL)


def call_of(thread: Thread) -> Call | None:
    """The communication call that a thread is inside."""
    return thread.call or _call_on_stack(thread)


def backend_named(name: str) -> Backend:
    return BACKENDS.get(name) or Backend(name)


def stepper_of(thread: Thread) -> Stepper | None:
    """The wrapper whose own collective a thread is in."""
    return next((stepper for stepper in _STEPPERS if stepper.contains(thread)), None)


@once_for_each_stack
def hidden_call(frames: Sequence[Frame]) -> HiddenCall | None:
    """The function, nearest to the user's own line, through which a stack came to communicate."""
    inside = list(takewhile(lambda frame: not user_frames([frame]), frames))
    found = (call for f in reversed(inside) for call in _HIDDEN_CALLS if any_at([f], *call.sites))
    return next(found, None)


def rests(python: Sequence[Frame], native: Sequence[Frame]) -> bool:
    """Whether these stacks are at a place where a service thread or a worker waits for work."""
    if any_named(native[:4], glibc.LOCKS_MUTEX):
        return False
    if python:
        rest = cpython.resting_frame(python)
        return rest is not None and any_at([rest], *_PYTHON_RESTS)
    if sanitizers.keeps_house(native):
        return True
    own = glibc.above_runtime(native)
    return bool(own) and (
        _NATIVE_RESTS.search(own[0].function) is not None
        or all(_SERVICE_LIBRARIES.search(glibc.library_name(frame)) for frame in own)
    )


def is_idle(thread: Thread) -> bool:
    """Whether this is a service thread or a worker that has nothing to do."""
    if thread.wait:
        waiting = thread.wait.kind not in _NEVER_A_REST
    else:
        waiting = not thread.python or thread.motion is Motion.UNKNOWN or thread.cpu < _BUSY
    if not (waiting and rests(thread.python, thread.native)):
        return False
    kind = thread.wait.kind if thread.wait else None
    return thread.motion is Motion.UNKNOWN or not cpython.runs_builtin_task(thread.python, kind)


def keeps_to_itself(module: str) -> bool:
    """Whether code in this Python module acts only on what it is handed."""
    package = module.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and package not in ("ctypes", "_ctypes")
    return is_standard or package in _QUIET_PACKAGES


def may_call_back(thread: Thread) -> bool:
    return any(_CALLING_BACK.search(glibc.library_name(frame)) for frame in thread.native)


@once_for_each_stack
def waits_for_device(native: Sequence[Frame]) -> bool:
    """Frames beyond the innermost that runs Python are those of callers, which do not wait."""
    inner = list(takewhile(lambda frame: not cpython.is_interpreter(frame), native))
    in_library = any(_DEVICE_LIBRARIES.search(glibc.library_name(frame)) for frame in inner)
    return in_library or nccl.waits_for_device(inner)


def worker_name(frames: Sequence[Frame]) -> str | None:
    """What a process is called, if its main thread is that of a framework's worker."""
    return next((name for place, name in _WORKERS if any_at(frames, place)), None)


def is_transport(thread: Thread) -> bool:
    return any_named(thread.native, _TRANSPORTS)


def symptom_in(message: str) -> Symptom | None:
    """Whether an error only says that something went wrong elsewhere."""
    return next((kind for kind, pattern in _SYMPTOMS if pattern.search(message)), None)


def gist_of(message: str) -> str:
    """The words that make an error a symptom, without the addresses and paths around them."""
    match = next(filter(None, (pattern.search(message) for _, pattern in _SYMPTOMS)), None)
    return match[match.lastindex or 0] if match else message[:100]


def is_launcher(arguments: Sequence[str]) -> bool:
    """Looks at the program and, for an interpreter or a shell, at its script or module."""
    names = [word.rpartition("/")[2] for word in arguments if not word.startswith("-")]
    interpreted = bool(names) and re.match(r"python|(ba|da)?sh$", names[0]) is not None
    return any(_LAUNCHERS.fullmatch(name) for name in names[: 2 if interpreted else 1])


def is_torchrun(frames: Sequence[Frame]) -> bool:
    return any_at(frames, *torch.TORCHRUN)


def is_launchers_stack(frames: Sequence[Frame]) -> bool:
    in_horovodrun = any("/horovod/runner/" in (frame.file or "") for frame in frames[:1])
    return is_torchrun(frames) or in_horovodrun or any_at(frames[:2], *torch.JOINS_RANKS)


def user_frames(frames: Sequence[Frame]) -> list[Frame]:
    return [frame for frame in frames if frame.file and cpython.is_user_file(frame.file)]


@once_for_each_stack
def own_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost Python frame that the user can change, or the nearest thing to it."""
    frames = list(takewhile(lambda frame: not cpython.FORKS.matches(frame), frames)) or frames
    named = [frame for frame in user_frames(frames) if not (frame.file or "").startswith("<")]
    installed = [
        frame
        for frame in frames
        if not cpython.is_standard_library(frame.file or "") and "/torch/" not in f"/{frame.file}"
    ]
    return next(iter(named or installed or frames), None)
