"""Separates the first failure from the failures that it caused."""

import signal
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from rankle.analysis.findings import phrases
from rankle.analysis.job.index import Job
from rankle.frameworks import horovod
from rankle.knowledge import catalog, cpython, glibc
from rankle.knowledge.framework import Symptom, any_named
from rankle.model.endings import Crash, Ending
from rankle.model.report import Certainty, Finding, Place
from rankle.model.snapshot import Process, Role, State
from rankle.model.threads import Frame, Thread
from rankle.model.wording import listed, name_ranks, ranks_do

_TEARDOWN = (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP, -signal.SIGKILL, -signal.SIGPIPE)
_FRAMES_SHOWN = 6
VICTIMS_ONLY = ("timed-out", "peer-lost", "job-failed", "told-to-stop", "exit-status")
"""Codes of findings that show no cause."""
BARE_STATUS = ("job-failed", "exit-status")


def failure_findings(job: Job) -> list[Finding]:
    """The first failure comes first."""
    failed = _in_order(list(filter(_has_failed, job.snapshot.processes)), job)
    failed = [each for each in failed if each.role is not Role.LAUNCHER] or failed
    origins: dict[Hashable, list[Process]] = defaultdict(list)
    victims, firsts = [], _first_to_be_ended(failed)
    for process in failed:
        if (
            symptom_of(process)
            or _followed_a_time_out(job, process)
            or (_was_torn_down(process) and id(process) not in firsts)
        ):
            victims.append(process)
        else:
            origins[_signature(process)].append(process)
    if not origins:
        return [_without_origin(job, victims)] if victims else []
    # A bare exit status beside a real error is that error's echo, in a launcher or a peer.
    telling = [group for group in origins.values() if not _is_bare_status(group[0])]
    if telling:
        victims += [p for group in origins.values() if group not in telling for p in group]
    groups = telling or list(origins.values())
    if all(_ending(group[0]).at is None for group in groups):
        groups.sort(key=len, reverse=True)
    # An exception that a log shows may have been caught. One whose process died was not.
    if job.snapshot.from_files:
        groups.sort(
            key=lambda group: all(each.exit_status in (None, -signal.SIGTERM) for each in group)
        )
    first, *later = groups
    return [_finding(job, first, victims), *(_finding(job, each, []) for each in later)]


def job_failure(status: int) -> Finding:
    """For when nothing is known but the launch command's exit status."""
    headline = f"the command {phrases.ending(status)}, and no rank was seen to fail"
    return Finding("job-failed", headline, Certainty.PROVEN, (), (), (), (), "look at its output")


def _is_bare_status(process: Process) -> bool:
    ending = _ending(process)
    return not ending.is_explained and (process.exit_status or 0) > 0


def _has_failed(process: Process) -> bool:
    ending = process.ending
    signs = ending and (ending.is_explained or ending.unannounced)
    return ending is not None and bool(signs or process.exit_status)


def _in_order(failed: list[Process], job: Job) -> list[Process]:
    """Hosts' clocks are never compared. A host comes early if its first failure is no echo."""
    failed.sort(key=_time_of)
    if job.snapshot.from_files:
        return failed
    firsts = {process.host: process for process in reversed(failed)}

    def lateness(process: Process) -> tuple[bool, bool, int, str]:
        first = firsts[process.host]
        is_echo = bool(symptom_of(first)) or first.exit_status == -signal.SIGTERM
        return is_echo, not _ending(first).is_explained, first.rank or 0, first.host

    return sorted(failed, key=lateness)


def _time_of(process: Process) -> tuple[bool, float]:
    at = process.ending.at if process.ending else None
    return at is None, at or 0.0


def _ending(process: Process) -> Ending:
    return process.ending or Ending()


def symptom_of(process: Process) -> Symptom | None:
    return catalog.symptom_in(_ending(process).last_words)


def _followed_a_time_out(job: Job, process: Process) -> bool:
    """A watchdog aborts its rank, and the launcher then reports only the signal."""
    ending = _ending(process)
    bare = not ending.last_words and not (ending.crash and ending.crash.native)
    if not bare or process.exit_status not in (-signal.SIGABRT, 1):
        return False
    return any(catalog.symptom_in(event.text) is Symptom.TIMED_OUT for event in job.snapshot.events)


def _was_torn_down(process: Process) -> bool:
    ending = _ending(process)
    silent = not (ending.is_explained or ending.out_of_memory)
    return silent and (process.exit_status in _TEARDOWN or process.exit_status is None)


def _first_to_be_ended(failed: Sequence[Process]) -> set[int]:
    """The ids of objects. A launcher ends the rest only after one has failed."""
    firsts = set()
    # Errors about a lost peer come after the loss.
    if all(symptom_of(each) is Symptom.PEER_LOST or _was_torn_down(each) for each in failed):
        warned: dict[str, tuple[bool, float]] = {}
        for each in (each for each in failed if each.exit_status == -signal.SIGTERM):
            warned.setdefault("" if each.source else each.host, _time_of(each))
        for each in (each for each in failed if each.exit_status == -signal.SIGKILL):
            warning = warned.get("" if each.source else each.host)
            if warning is None or not warning < _time_of(each):
                firsts.add(id(each))
    # In a log, all ranks ending on SIGTERM says that the job was stopped, not by which of them.
    for first in failed[:1]:
        is_telling = not first.source or first.exit_status == -signal.SIGKILL
        if is_telling and _ending(first).at is not None and first.role is not Role.LAUNCHER:
            firsts.add(id(first))
    return firsts


def _signature(process: Process) -> Hashable:
    crash, raised = _ending(process).crash, _ending(process).raised
    if crash:
        # Where native frames are known, the Python above them is only whichever test was running.
        frame = _faulting_frame(crash) or next(iter(crash.python), None)
        return crash.signal, crash.exception_type, frame and glibc.short_name(frame.function)
    if raised:
        return raised.type, *((frame.function, frame.line) for frame in raised.frames[:1])
    return process.exit_status


def faulting_frames(crash: Crash) -> list[Frame]:
    """Those that are not the runtime's way of failing."""
    frames = [f for f in glibc.above_runtime(crash.native) if not glibc.REPORTS.search(f.function)]
    return [frame for frame in frames if frame.function != "??" or frame.library]


def _faulting_frame(crash: Crash) -> Frame | None:
    return next(iter(faulting_frames(crash)), None)


def _ranks(processes: Sequence[Process]) -> set[int]:
    return {process.rank for process in processes if process.rank is not None}


def _subject(processes: Sequence[Process], phrase: str) -> str:
    if processes[0].role is Role.RANK and (ranks := _ranks(processes)):
        return ranks_do(ranks, phrase)
    return f"{phrases.process_name(processes[0])} {phrase}"


def _finding(job: Job, origins: Sequence[Process], victims: Sequence[Process]) -> Finding:
    first, ending = origins[0], _ending(origins[0])
    certainty, frames = Certainty.PROVEN, list[Frame | None]()
    if crash := ending.crash:
        code, phrase, advice, facts = _crash(crash)
        python = crash.python or _main_stack(first)
        frames = [catalog.own_frame(python), _faulting_frame(crash)]
        if not crash.python:
            frames.reverse()
    elif raised := ending.raised:
        code, phrase = "uncaught-exception", f"has raised {phrases.exception(raised)}"
        advice = "fix what raised this exception; the other ranks' errors follow from it"
        facts = [_stack("Python stack", raised.frames)] if len(raised.frames) > 1 else []
        frames = [catalog.own_frame(raised.frames)]
    else:
        code, phrase, advice, facts = _silent_end(first)
        frames = [catalog.own_frame(ending.last_seen)]
        certainty = Certainty.LIKELY if code == "out-of-memory" else certainty
    culprits = _ranks(origins)
    sources = list(dict.fromkeys(each.source for each in origins))
    if len(sources) > 1:
        facts.insert(0, f"the same failure is in {len(sources)} files: {listed(sources)}")
    # Nothing in a traceback says that the program did not catch the exception and go on.
    if job.snapshot.from_files and first.exit_status is None and not victims:
        certainty = Certainty.LIKELY
    on_one_clock = len({each.host for each in origins}) == 1 and not job.snapshot.from_files
    if len(culprits) > 1 and ending.at is not None and on_one_clock:
        facts.append(f"{phrases.process_name(first)} was the first of them")
    held_up = _ranks(victims) | {rank for rank, each in job.ranks.items() if not each.ending}
    return Finding(
        code=code,
        headline=_subject(origins, phrase),
        certainty=certainty,
        culprit_ranks=tuple(sorted(culprits)),
        waiting_ranks=tuple(sorted(held_up - culprits)),
        places=tuple(_place(origins, frame) for frame in frames if frame),
        evidence=(*facts, *_consequences(victims)),
        help=advice,
    )


def _main_stack(process: Process) -> tuple[Frame, ...]:
    return process.threads[0].python if process.threads else _ending(process).last_seen


def _place(processes: Sequence[Process], frame: Frame) -> Place:
    return Place(
        rank=processes[0].rank,
        file=frame.file or frame.library,
        line=frame.line,
        function=glibc.short_name(frame.function),
        source=frame.source,
        ranks=tuple(sorted(_ranks(processes))),
    )


def _stack(title: str, frames: Sequence[Frame]) -> str:
    shown = [phrases.position(frame) for frame in frames[:_FRAMES_SHOWN]]
    return f"{title}, innermost first: " + " < ".join(shown + ["..."] * (len(frames) > len(shown)))


def _crash(crash: Crash) -> tuple[str, str, str, list[str]]:
    frame, name = _faulting_frame(crash), phrases.signal_name(crash.signal)
    function = f"`{glibc.short_name(frame.function)}`" if frame and frame.function != "??" else ""
    thread = f"thread `{crash.thread_name}`" if crash.thread_name else "thread"
    if horovod.runs_loop(Thread(0, python=crash.python, native=crash.native)):
        thread = f"{horovod.LOOP_THREAD}, thread"
    facts = [f"{name} struck {thread} {crash.tid}"] if crash.tid else []
    if crash.address is not None:
        facts.append(f"the faulting address is {crash.address:#x}")
    if crash.native:
        first, *outer = crash.native[crash.native.index(frame) if frame else 0 :]
        callers = [f for f in glibc.above_runtime(outer) if not cpython.is_called_by_python(f)]
        facts.append(_stack("native stack", [first, *callers]))
    if crash.python:
        facts.append(_stack("Python stack", crash.python))
    if any_named(crash.native, cpython.ENDS_THREAD):
        phrase = "has aborted at exit: a native thread asked for the GIL after Python had shut down"
        advice = "stop and join that thread before exit; call `destroy_process_group()` at the end"
        return "abort-at-exit", phrase, advice, [*facts, "`take_gil` here is no deadlock"]
    if crash.exception_type:
        thrown = (
            f"{crash.exception_type}: {crash.message}" if crash.message else crash.exception_type
        )
        phrase = f"has aborted on an uncaught `{thrown}`" + (function and f", thrown in {function}")
        advice = "fix the condition that throws; an exception must not leave a thread's function"
        return "uncaught-cpp-exception", phrase, advice, facts
    if crash.sender is not None:
        phrase = f"was sent {name} by process {crash.sender}"
        return "killed", phrase, "find out why that process sent the signal", facts
    address = "" if crash.address is None else f" at address {crash.address:#x}"
    phrase = f"has crashed with {name}{address}" + (function and f" in {function}")
    advice = "look at the innermost native frames; a core dump or a sanitizer will show more"
    if crash.signal == signal.SIGBUS:
        advice = "look for a mapped file that was cut short or lost, or for a full /dev/shm"
    return "crash", phrase, advice, facts


def _silent_end(process: Process) -> tuple[str, str, str, list[str]]:
    ending, status = _ending(process), process.exit_status
    facts = ["the place is where it was last seen, shortly before"] if ending.last_seen else []
    phrase = "was killed by a signal" if status is None else phrases.ending(status)
    if status is not None and status > 0:
        return "exit-status", phrase, "look at that rank's last output", facts
    if status not in (None, -signal.SIGKILL):
        crashed = -status in glibc.FATAL_SIGNALS
        advice = (
            "a core dump, or `rankle run` with its library, gives the stack"
            if crashed
            else "find out who sent that"
        )
        phrase = f"has crashed with {phrases.signal_name(-status)}" if crashed else phrase
        return "crash" if crashed else "killed", phrase, advice, facts
    if ending.out_of_memory:
        facts.insert(0, "the kernel's out-of-memory killer struck on its host at that time")
        advice = "use less host memory (smaller batches, fewer loader workers), or ask for more"
        return "out-of-memory", f"{phrase}, most likely for lack of memory", advice, facts
    if ending.out_of_memory is None:
        facts.insert(0, "nothing here shows whether the out-of-memory killer did it")
        advice = (
            "run `dmesg -T | grep -i 'killed process'` on that host, and check the job's limits"
        )
    else:
        facts.insert(0, "the kernel's out-of-memory killer shows no kill at that time")
        advice = "find out who sent it: a scheduler's limit, a memory daemon, or a person"
    return "killed", phrase, advice, facts


def _consequences(victims: Sequence[Process]) -> Iterator[str]:
    alike: dict[str, list[Process]] = defaultdict(list)
    for victim in victims:
        words = _ending(victim).last_words
        phrase = f"has failed with `{catalog.gist_of(words)}`" if words else None
        alike[phrase or phrases.ending(victim.exit_status)].append(victim)
    for phrase, processes in list(alike.items())[:4]:
        yield f"a consequence: {_subject(processes, phrase)}"


def _without_origin(job: Job, victims: Sequence[Process]) -> Finding:
    """Every error that was seen is about some other rank."""
    lost = any(symptom_of(each) is Symptom.PEER_LOST for each in victims)
    timed_out = any(symptom_of(each) is Symptom.TIMED_OUT for each in victims)
    left = [
        process
        for process in job.ranks.values()
        if process.state is State.EXITED and process.exit_status == 0
    ]
    origins = left if lost and not timed_out else []
    complaining = [each for each in victims if symptom_of(each)] or list(victims)
    frames = [(each, raised.frames) for each in complaining if (raised := _ending(each).raised)]
    places = [_place([p], frame) for p, stack in frames[:2] if (frame := catalog.own_frame(stack))]
    if origins:
        needing = name_ranks(_ranks(complaining))
        code, headline = "rank-exited", _subject(origins, f"has exited normally, before {needing}")
        advice = "give every rank the same number of steps and collectives before it exits"
    elif timed_out:
        waiters = [each for each in victims if symptom_of(each) is Symptom.TIMED_OUT]
        code, headline = "timed-out", _subject(waiters, "has timed out, waiting for another rank")
        advice = "a rank that times out is a waiter; catch the hang with `rankle run` or `attach`"
    elif lost:
        code, headline = "peer-lost", _subject(complaining, "has lost the connection to a peer")
        advice = "the cause is on that peer: find the first error or exit in the other ranks' logs"
    else:
        code, headline = (
            "told-to-stop",
            _subject(complaining, phrases.ending(victims[0].exit_status)),
        )
        advice = "find out who ended the job: the scheduler's log is the place to start"
    for event in job.snapshot.events:
        if event.kind == "slurm.cancelled" and code == "told-to-stop":
            headline = f"Slurm cancelled the job: {event.fields.get('why', '').lower()}"
            advice = "if it was hung at the time, run it under `rankle run` for a last snapshot"
    return Finding(
        code=code,
        headline=headline,
        certainty=Certainty.LIKELY if origins else Certainty.POSSIBLE,
        culprit_ranks=tuple(sorted(_ranks(origins))),
        waiting_ranks=tuple(sorted(_ranks(victims))),
        places=tuple(places),
        evidence=tuple(_consequences(victims)),
        help=advice,
    )
