"""Turns a watched process into its record in the snapshot."""

import signal
import socket
from itertools import chain

from msgspec.structs import replace

from rankle.collect.cpython import coroutines
from rankle.collect.cpython.interpreter import LiveFrame
from rankle.collect.cpython.objects import Object
from rankle.collect.discovery.job import Member
from rankle.collect.linux import procfs
from rankle.collect.process.sampling import Watch, WatchedThread
from rankle.collect.process.source import with_source
from rankle.collect.process.target import Target
from rankle.collect.waits.releasers import Releasers
from rankle.collect.waits.threads import Waits
from rankle.frameworks import mpi, torch
from rankle.frameworks.gloo.probe.peers import with_peer
from rankle.frameworks.mpi.probe.calls import MpiCalls
from rankle.frameworks.torch.probe import recorder
from rankle.frameworks.torch.probe.state import TorchState, microbatches
from rankle.knowledge import catalog, cpython, secrets
from rankle.model.snapshot import MAIN_THREAD, Gap, History, Process, Role, State
from rankle.model.threads import CallKind, Motion, Raised, Thread, WaitKind

_LONGEST_COMMAND = 400
_LONGEST_MESSAGE = 300
_MOST_LINKS = 32
_WAKING_SIGNALS = (signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGHUP)


def bare_process(member: Member, state: State) -> Process:
    """All that can be said without reading its memory."""
    command = secrets.mask_command(member.arguments) or member.stat.name
    return Process(
        pid=member.pid,
        role=member.role,
        rank=member.rank,
        host=socket.gethostname(),
        parent=member.stat.parent,
        command=command[:_LONGEST_COMMAND],
        state=state,
        forked=member.stat.forked,
    )


def name_of(member: Member) -> str:
    if member.role is Role.RANK:
        return f"rank {member.rank}"
    return f"process {member.pid}" + ("" if member.rank is None else f" of rank {member.rank}")


def describe(member: Member, watch: Watch, waits: Waits) -> tuple[Process, list[Gap]]:
    target = watch.target
    states = {thread.last.state + thread.first.state for thread in watch.threads.values()}
    state = State.STOPPED if "TT" in states else State.TRACED if "tt" in states else State.ALIVE
    torch_state = TorchState(target)
    mpi_calls = MpiCalls(watch, member.rank or 0)
    threads = []
    known = target.thread_objects().items()
    lasting = {ident for ident, each in known if each.attribute("_daemonic").integer() == 0}
    for watched in watch.threads.values():
        name = target.thread_name(watched.state)
        own_name = watched.last.name if watched.last.name != member.stat.name else ""
        suspended = _suspended(watch, watched)
        thread = Thread(
            tid=watched.tid,
            name=secrets.mask(name or own_name),
            python=with_source(watch.pid, (*(f.described for f in suspended), *watched.python)),
            native=watched.native,
            motion=watched.motion,
            cpu=watched.cpu,
            gil=watch.gil(watched),
            wait=waits.of(watch, watched),
            may_communicate=_may_communicate(watch, watched),
            raised=_raised(watch, watched, suspended),
        )
        thread = _with_prospects(thread, watch, watched, waits.releasers[watch.pid])
        is_main = watched.tid == watch.pid
        if _is_joined(target) if is_main else watched.state and watched.state.ident in lasting:
            thread = replace(thread, holds_exit=True)
        call = catalog.call_of(thread)
        # A library's own threads use MPI in ways that only that library's module knows.
        if call and (thread.python or thread.tid == watch.pid) and call == mpi.call_of(thread):
            threads.append(mpi_calls.described(watched, thread, call))
            continue
        if call:
            call = torch_state.detail(call, watched.state.frames if watched.state else [])
            started_earlier = call.operation in ("isend", "irecv") and thread.motion is Motion.STILL
            if started_earlier and watched.syscall and member.rank is not None:
                futex = next(iter(watched.syscall.arguments), 0)
                call = with_peer(call, target.memory, futex, member.rank, torch_state.groups)
        threads.append(replace(thread, call=call, traffic=mpi_calls.is_between_calls(watched)))
    links = waits.files.links(watch)
    awaited = {thread.wait.socket for thread in threads if thread.wait}
    links.sort(key=lambda each: (-each.unanswered, each.remote not in awaited, -each.unsent))
    process = replace(
        bare_process(member, state),
        links=tuple(links[:_MOST_LINKS]),
        threads=tuple(threads),
        handles_signals=not procfs.signals(watch.pid, "SigCgt").isdisjoint(_WAKING_SIGNALS),
        has_timer=member.role is Role.LAUNCHER and not target.is_python and _has_timer(watch.pid),
        wrote_output=watch.wrote_output,
    )
    if member.role is not Role.RANK:
        return process, []
    history, gaps = _history(member, watch, initialised=bool(torch_state.groups))
    if count := microbatches(t.state for t in watch.threads.values() if t.state):
        process = process.with_details("torch", torch.Details(count))
    kinds = {thread.call.kind for thread in threads if thread.call}
    exchanging = kinds & {CallKind.SEND, CallKind.RECEIVE}
    return replace(
        process,
        history=history,
        groups=torch_state.groups,
        groups_created=torch_state.groups_created,
        unsent_bytes=sum(link.unsent for link in links) if exchanging else 0,
        versions=target.versions(),
        settings=target.settings(),
    ), gaps


def _history(
    member: Member, watch: Watch, *, initialised: bool
) -> tuple[History | None, list[Gap]]:
    target = watch.target
    why, remedy = (
        "this build of PyTorch has no recorder that can be found",
        "use PyTorch 2.8 or later",
    )
    try:
        if target.recorders:
            tids = {t.state.ident: t.tid for t in watch.threads.values() if t.state and t.python}
            tids |= {ident: MAIN_THREAD for ident, tid in tids.items() if tid == watch.pid}
            if history := recorder.read_history(target.memory.fresh(), target.recorders, tids):
                return replace(history, advanced=watch.advanced), []
            why, remedy = (
                "the recorder is switched off",
                "start the job with TORCH_FR_BUFFER_SIZE=2000",
            )
    except recorder.UnknownRecorder:
        version = target.versions().get("torch", "of this version")
        why, remedy = f"the recorder of PyTorch {version} has an unknown layout", "update Rankle"
    gap = Gap(f"collective history of {name_of(member)}", f"{why}, so stacks were used", remedy)
    return None, [gap] if initialised else []


def _is_joined(target: Target) -> bool:
    """Whether it is a child of `multiprocessing` that its parent waits for at exit."""
    module = target.modules.get("multiprocessing.process")
    if not (module and module.attribute("_parent_process")):
        return False
    daemon = module.attribute("_current_process", "_config").by_name().get("daemon")
    return not (daemon and daemon.integer())


def _has_timer(pid: int) -> bool:
    try:
        return bool(procfs.read_text(f"/proc/{pid}/timers"))
    except OSError:
        return False


def _with_prospects(
    thread: Thread, watch: Watch, watched: WatchedThread, releasers: Releasers
) -> Thread:
    """A main thread can do anything. Only of one that polls is it asked what it might."""
    polls = thread.wait and (thread.wait.kind is WaitKind.SLEEP or thread.wait.timeout is not None)
    if thread.tid == watch.pid and (
        not polls or catalog.is_idle(thread) or catalog.call_of(thread)
    ):
        return thread
    if (may := releasers.prospects(watched)) is None:
        return thread
    talks = not may.is_bounded and not may.verbs.isdisjoint(_call_names(watch))
    return replace(
        thread,
        may_communicate=thread.may_communicate or (talks and thread.tid != watch.pid),
        may_interrupt=not may.verbs.isdisjoint(catalog.INTERRUPTS),
        is_bounded=may.is_bounded,
    )


def _call_names(watch: Watch) -> set[str]:
    return torch.CALL_NAMES | mpi.CALL_NAMES if watch.traffic else torch.CALL_NAMES


def _may_communicate(watch: Watch, thread: WatchedThread) -> bool:
    interpreter = watch.target.interpreter
    if not interpreter or not thread.state or thread.tid == watch.pid:
        return False
    if any(torch.DISTRIBUTED_PACKAGE in frame.code.file for frame in thread.state.frames):
        return True
    if catalog.rests(thread.python, ()):
        return False
    codes = [frame.code for frame in thread.state.frames] + [
        interpreter.code(value.field(interpreter.heap.layout.function_code))
        for _, value in thread.reach.objects.values()
        if value.type_name() == "function"
    ]
    own = (code for code in codes if not cpython.is_standard_library(code.file))
    return any(code.names & _call_names(watch) for code in own)


def _suspended(watch: Watch, thread: WatchedThread) -> list[LiveFrame]:
    interpreter = watch.target.interpreter
    if not (interpreter and thread.state and thread.motion is Motion.STILL):
        return []
    return coroutines.suspended_frames(interpreter, thread.state.frames)


def _raised(watch: Watch, thread: WatchedThread, suspended: list[LiveFrame]) -> Raised | None:
    """The exception being handled, one that ended the program or a task, or one in a variable."""
    interpreter = watch.target.interpreter
    if not interpreter or not thread.state:
        return None
    exception, uncaught = interpreter.handled_exception(thread.state), False
    exiting = not catalog.user_frames(thread.python) and thread.tid == watch.pid
    if not exception.is_exception() and exiting and (module := watch.target.modules.get("sys")):
        exception, uncaught = module.attribute("last_value"), True
    if not exception.is_exception():
        own = thread.state.frames[: thread.own_depth]
        kept = (
            value
            for frame in own
            if cpython.is_user_file(frame.code.file)
            for value in frame.visible.values()
            if value.is_exception() and interpreter.traceback(value)
        )
        exception = next(chain(coroutines.failed_tasks(suspended), kept), exception)
        uncaught = False
    if not exception.is_exception():
        return None
    frames = with_source(watch.pid, interpreter.traceback(exception))
    return Raised(exception.type_name(), _message(exception), frames, uncaught)


def _message(exception: Object) -> str:
    parts = (part.text() or part.number() for part in exception.field(24).items())
    text = " ".join(str(part) for part in parts if part is not None)
    return secrets.mask(text).strip().partition("\n")[0][:_LONGEST_MESSAGE]
