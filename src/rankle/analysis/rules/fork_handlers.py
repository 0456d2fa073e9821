"""Threads that are blocked in a handler that `fork` runs, before it or after it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from rankle.analysis.findings import phrases
from rankle.analysis.findings.codes import Code, Section, Trait
from rankle.analysis.findings.fault import Fault, Words
from rankle.analysis.graph.roots import Root
from rankle.analysis.job.actors import Actor
from rankle.analysis.rules.sinks import FORK_ADVICE
from rankle.knowledge import cpython, glibc, sanitizers
from rankle.knowledge.framework import any_at, any_named, site
from rankle.model.report import Certainty, Verdict
from rankle.model.threads import Frame, Motion, Thread, WaitKind

FORK_HANDLER = Code(
    "fork-handler",
    Section.THREADS,
    "A thread is blocked in a handler that runs at `fork`.",
    "Avoid the fork, or the library's threads: `OPENBLAS_NUM_THREADS=1`.",
    "As a `stall`, the handler may be waiting for work that will end.",
    traits=Trait.ONE_STACK,
)

_RUNS_PYTHON_HANDLERS = re.compile(r"^(PyOS_(Before|After)Fork|run_at_forkers|os_fork)")
_CALLS_FORK = re.compile(r"\bos\.fork(pty)?\(\)\s*(:|#|$|[=!]=\s*0\s*:)")
_FORKING_SITES = (cpython.FORKS, site("subprocess.py", "_execute_child"), site("pty.py", "fork"))
_MODULE_PATH = re.compile(r".*/(?:(?:site|dist)-packages|python\d\.\d+t?)/(.+?)(?:/__init__)?\.py")
_LONGEST_CHAIN = 8
_BLAS_ADVICE = "set OPENBLAS_NUM_THREADS=1, so that it has no threads to stop at a fork"


@dataclass(frozen=True)
class _Handler:
    registered_with: str
    frame: Frame | None
    """None if it has left no frame: a built-in, or a function that ends by calling another."""
    is_blas: bool = False

    @property
    def name(self) -> str:
        if self.frame is None:
            return "a fork handler"
        whose = "OpenBLAS's fork handler" if self.is_blas else "the fork handler"
        if self.frame.function == "??":
            return f"{whose} of {glibc.library_name(self.frame) or 'a library'}"
        return f"{whose} `{glibc.short_name(self.frame.function)}`"


def name_fork_handler(root: Root) -> Fault | None:
    """The handler may be the root, or wait for a thread of its own process that is."""
    if any(actor.halted for actor in root.actors):
        return None
    victims = () if root.is_cycle else root.victims
    neighbours = [v for v in victims if any(v.process is each.process for each in root.actors)]
    for actor in (*root.actors, *neighbours):
        if _is_blocked(actor) and (handler := _handler_of(actor.thread)):
            return _explain(root, actor, handler)
    return None


def _is_blocked(actor: Actor) -> bool:
    thread = actor.thread
    if thread.motion in (Motion.LOOPING, Motion.MOVING):
        return False
    return thread.wait is not None or sanitizers.runs_own_code(thread.native)


def _handler_of(thread: Thread) -> _Handler | None:
    inside = list(takewhile(lambda frame: not glibc.FORKING.search(frame.function), thread.native))
    if len(inside) < len(thread.native):
        own = glibc.above_runtime(inside)
        # Without a frame of a handler or of a call that one makes, the wait is `fork`'s own.
        if not own and not any("pthread_" in f.function or "sem_" in f.function for f in inside):
            return None
        is_blas = any_named(own, glibc.BLAS_SHUTDOWN) or any(map(glibc.in_openblas, own[-1:]))
        return _Handler("pthread_atfork", own[-1] if own else None, is_blas)
    depth = next((i for i, frame in enumerate(thread.python) if _forks(frame)), None)
    # A stripped interpreter shows only that the line which forks has called something.
    called_back = bool(depth) and _CALLS_FORK.search(thread.python[depth or 0].source or "")
    if called_back or any_named(thread.native, _RUNS_PYTHON_HANDLERS):
        return _Handler("os.register_at_fork", thread.python[depth - 1] if depth else None)
    return None


def _forks(frame: Frame) -> bool:
    return any_at([frame], *_FORKING_SITES) or "fork()" in (frame.source or "")


def _explain(root: Root, actor: Actor, handler: _Handler) -> Fault:
    thread = actor.thread
    sanitizer = sanitizers.name_in(thread.native[:16])
    in_runtime = sanitizers.runs_own_code(thread.native)
    is_dump = thread.motion is Motion.UNKNOWN
    # OpenBLAS joins its workers, and one that sleeps on has missed the order to stop.
    missed_order = handler.is_blas and all(
        each.thread.motion is Motion.STILL and each.wait_kind is WaitKind.NATIVE
        for each in root.actors
    )
    is_deadlock = root.stuck or missed_order or (is_dump and (in_runtime or handler.is_blas))
    headline = f"{phrases.name(actor)} is blocked in `fork`, in {handler.name}"
    headline += f", under {sanitizer}" if in_runtime else ""
    if actor not in root.actors and not handler.is_blas:
        blocker = next(each for each in root.actors if each.process is actor.process)
        doing = phrases.doing(blocker, root.graph)
        headline += f", behind {phrases.thread_name(blocker)}, which {doing}"
    facts = list(import_chain(thread.python))
    if in_runtime:
        facts.append("the sanitizer holds its own locks across a fork, and the handler needs one")
    elif thread.wait and thread.wait.owner_gone:
        facts.append("a fork copies locks as they are, but only the thread that called it")
    facts.append(f"every fork runs the handlers registered with `{handler.registered_with}`")
    # The line that forked comes before the handler, unless that is the user's too.
    spots = [(actor, frame) for frame in (actor.frame, handler.frame) if frame]
    spots += [(actor, f) for f in thread.python if _forks(f) and phrases.is_users(f)][:1]
    words = Words(headline, _advice(root, actor, handler, in_runtime=in_runtime), facts)
    verdict = Verdict.DEADLOCK if is_deadlock else Verdict.STALL
    certainty = Certainty.PROVEN if root.stuck and not is_dump else Certainty.LIKELY
    return Fault(FORK_HANDLER, verdict, words, root.ranks, spots=spots, certainty=certainty)


def _advice(root: Root, actor: Actor, handler: _Handler, *, in_runtime: bool) -> str:
    newer = ", or use the sanitizer of GCC 12 or later"
    newer *= in_runtime and sanitizers.holds_locks_for_fork(actor.thread.native)
    if handler.is_blas:
        return _BLAS_ADVICE + newer
    if in_runtime:
        return f"fork before that library starts its threads{newer}"
    if actor.thread.wait and actor.thread.wait.owner_gone:
        return (
            f"have the child's handler make a new lock instead of taking the old; or {FORK_ADVICE}"
        )
    if any(each.wait_kind is WaitKind.GIL for each in root.actors):
        return (
            "Python forks with the GIL held, so never take the GIL while holding what the "
            f"handler needs; or {FORK_ADVICE}"
        )
    return f"do not fork while what the handler needs is held; or {FORK_ADVICE}"


def import_chain(frames: Sequence[Frame]) -> list[str]:
    """One fact that names the imports under way, outermost first, or none."""
    modules = [frame for frame in reversed(frames) if frame.function == "<module>"]
    if len(modules) < 2:
        return []
    steps = [f"{_module_name(frame)}:{frame.line}" for frame in modules]
    if len(steps) > _LONGEST_CHAIN:
        steps[3 : 4 - _LONGEST_CHAIN] = ["..."]
    fact = f"this happens during an import: {' -> '.join(steps)}"
    called = list(takewhile(lambda frame: frame.function != "<module>", frames))
    return [f"{fact}, which calls {phrases.position(called[-1])}" if called else fact]


def _module_name(frame: Frame) -> str:
    if installed := _MODULE_PATH.fullmatch(frame.file or ""):
        return installed[1].replace("/", ".")
    parts = (frame.file or "?").split("/")
    return "/".join(parts[-2:]) if parts[-1] == "__init__.py" else parts[-1]
