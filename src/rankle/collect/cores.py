"""Core files."""

import contextlib
import signal

from msgspec.structs import replace

from rankle.collect.cpython.interpreter import ThreadState
from rankle.collect.crashes import with_native_stack
from rankle.collect.linux import registers
from rankle.collect.linux.machine import MACHINE
from rankle.collect.linux.memory import Memory, Unreadable
from rankle.collect.native.binaries import AddressSpace
from rankle.collect.native.core_file import CoreFile, CoreThread
from rankle.collect.native.elf import MALFORMED
from rankle.collect.process.probe import Inspection
from rankle.collect.process.probes import Probes
from rankle.collect.process.rank_hints import hint_from_environment
from rankle.collect.process.target import Target
from rankle.knowledge import catalog, glibc, secrets
from rankle.model.endings import Crash, Ending
from rankle.model.errors import RankleError
from rankle.model.snapshot import Process, Role, Seen, State
from rankle.model.threads import Gil, Thread

# SIGQUIT leaves a core too, but it is how a person asks for one of a process that hangs.
_FATAL = (*glibc.FATAL_SIGNALS, signal.SIGSYS, signal.SIGXCPU, signal.SIGXFSZ)
_SENT_BY_KERNEL = 0x80
_FIRST_ARGUMENT = {"x86_64": 5, "aarch64": 0}[MACHINE.name]
_DAMAGE = (Unreadable, *MALFORMED)


class _CoreTarget(Target):
    """Answers as a live process does, and never looks at /proc."""

    def __init__(self, core: CoreFile) -> None:
        self._core = core
        self.pid = core.pid
        self.memory = Memory(core.fetch)
        self.space = AddressSpace(
            sorted(core.mappings(), key=lambda mapping: mapping.start),
            lambda mapping: [mapping.path] if core.has_library(mapping.path) else [],
        )
        with contextlib.suppress(Unreadable):
            self._find_interpreter()

    def is_gone(self) -> bool:
        return False

    def _initial_environment(self) -> dict[str, str]:
        return self._core.initial_environment()


def read_core(path: str) -> Process:
    """Raises `RankleError`, with words that can follow the file's name."""
    try:
        with open(path, "rb") as file:
            return _describe(CoreFile(file))
    except OSError as error:
        raise RankleError(f"cannot be read: {error.strerror}") from None
    except _DAMAGE:
        raise RankleError("is a core file that is damaged") from None


def _describe(core: CoreFile) -> Process:
    target = _CoreTarget(core)
    states = {target.inner_tid(state.ident): state for state in reversed(target.python_threads())}
    # A core that gdb took from outside a container has the host's thread ids. On x86-64 the
    # thread pointer, which is among the registers, is the pthread_t.
    by_pointer = {state.ident: state for state in states.values() if state.ident}
    paired = [
        (each, states.get(each.tid) or by_pointer.get(_thread_pointer(each)))
        for each in core.threads
    ]
    threads = [_thread(target, *pair) for pair in paired]
    crash = _crash(core, target, threads[0])
    threads.sort(key=lambda thread: thread.tid != core.pid)
    role = Role.CHILD if catalog.worker_name(threads[0].python) else Role.RANK
    if catalog.is_launcher(core.command.split()):
        role = Role.LAUNCHER
    probes, hint = Probes(), hint_from_environment(target.environment())
    with contextlib.suppress(*_DAMAGE):
        hint = probes.open(target)
    process = Process(
        pid=core.pid or threads[0].tid,
        role=role,
        rank=None if role is Role.LAUNCHER else hint.rank,
        local_rank=hint.index,
        seen=Seen.MOMENT,
        command=secrets.mask_command(core.command.split()),
        state=State.EXITED if crash else State.ALIVE,
        exit_status=-crash.signal if crash else None,
        ending=Ending(crash=crash) if crash else None,
        threads=tuple(threads),
        versions=target.versions(),
        settings=target.settings(),
    )
    python = {each.tid: state for each, state in paired if state}
    process = probes.describe(process, Inspection(process.rank, python))
    probes.report_failures(*_DAMAGE)
    return process


def _thread_pointer(thread: CoreThread) -> int:
    return thread.registers[21] if MACHINE.name == "x86_64" and len(thread.registers) > 21 else 0


def _thread(target: Target, saved: CoreThread, state: ThreadState | None) -> Thread:
    context = registers.decode(saved.registers, target.memory)
    frames = state.frames if state else []
    thread = Thread(
        tid=saved.tid,
        name=target.thread_name(state),
        python=tuple(frame.described for frame in frames),
        native=target.unwind(context).frames,
        gil=_gil(target, state, context.registers[_FIRST_ARGUMENT]),
    )
    return replace(thread, call=catalog.call_of(thread))


def _gil(target: Target, state: ThreadState | None, futex: int) -> Gil:
    if not target.interpreter or not (state or target.modules):
        return Gil.UNKNOWN
    if state and state.address == target.interpreter.gil().holder:
        return Gil.HOLDS
    return Gil.WAITS if target.interpreter.is_in_gil(futex) else Gil.NEITHER


def _crash(core: CoreFile, target: Target, thread: Thread) -> Crash | None:
    saved, info = core.threads[0], core.signal_info
    if saved.signal not in _FATAL:
        return None
    crash = Crash(saved.signal, thread.tid, thread.name, python=thread.python)
    if info and info.number == saved.signal:
        if 0 < info.code != _SENT_BY_KERNEL:
            crash = replace(crash, address=info.value)
        elif info.code <= 0 and (sender := info.value & 0xFFFFFFFF) not in (0, core.pid):
            crash = replace(crash, sender=sender)
    context = registers.decode(saved.registers, target.memory)
    return with_native_stack(crash, target.memory, context, target.unwind(context))
