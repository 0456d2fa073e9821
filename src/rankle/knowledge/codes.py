"""What each finding's code means. `docs/findings.md` is made from this, and the page quotes it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Code:
    names: str
    meaning: str
    fix: str
    false_alarm: str = ""
    """When the finding can be wrong or harmless."""


_COLLECTIVES = (
    Code(
        "collective-mismatch",
        "Members of a group are in different collectives.",
        "Have every rank issue the same collectives in the same order.",
        "Without a recorder, calls that were started early can be paired wrongly. The minority "
        "is named, and the majority may be the wrong side.",
    ),
    Code(
        "size-mismatch dtype-mismatch root-mismatch",
        "Arguments of one collective must agree, and do not. Results can be wrong in silence.",
        "Pad or cast the tensors; pass the same root, as a global rank.",
        "The minority is named, and the majority may be the wrong side.",
    ),
    Code(
        "uneven-steps",
        "Some ranks are still in a loop that the others have left.",
        "Give every rank as many batches, or use `join`.",
        "The loop is read from the source, which may have been edited since the job began.",
    ),
    Code(
        "microbatch-mismatch",
        "The stages of a pipeline were given different numbers of micro-batches.",
        "Give every stage the same number.",
    ),
    Code(
        "group-order",
        "Ranks wait for each other in different groups.",
        "Use overlapping groups in one order everywhere.",
        "In NCCL's dumps, calls on separate CUDA streams need not hold each other up.",
    ),
    Code(
        "new-group-mismatch",
        "`new_group` was called on some ranks only, or with other members.",
        "Call it on every rank, with the same members.",
    ),
    Code(
        "send-receive-cycle unmatched-send-receive",
        "A send or a receive waits for a peer that is itself waiting.",
        "Let one side receive first, or post both before waiting.",
        "A background thread that does not seem to communicate may yet answer.",
    ),
    Code(
        "store-key-unset",
        "Ranks wait for a key in the rendezvous store, and all that could set it are blocked.",
        "Set the key earlier, and check its name.",
        "A process outside the job may set it.",
    ),
    Code("tag-mismatch", "An MPI send and its receive have different tags.", "Use one tag."),
    Code(
        "finalized-early",
        "A rank is in `MPI_Finalize` while others wait for it.",
        "Find why its script ended; `python -m mpi4py` makes an exception end the job.",
    ),
)
_THREADS = (
    Code(
        "gil-deadlock",
        "The GIL's holder waits for a thread that needs the GIL.",
        "Release the GIL around the wait.",
        "When the holder spins or sleeps on a condition, what it waits for is inferred.",
    ),
    Code(
        "gil-held",
        "The GIL's holder is in a long native call.",
        "Release the GIL around the call.",
        "The call may simply be slow.",
    ),
    Code(
        "lock-order self-deadlock wait-under-lock",
        "A cycle runs through Python locks or mutexes.",
        "Take locks in one order, and neither wait nor run a finalizer under one.",
        "After a bare `acquire()`, and in dumps, the holder is inferred.",
    ),
    Code(
        "lock-across-collective file-lock-across-collective",
        "A rank waits in a call, holding a lock that a peer needs first.",
        "Release the lock before the call.",
    ),
    Code(
        "fork-inherited-lock abandoned-lock",
        "A lock's holder no longer exists.",
        "Start children with `spawn`; take locks with `with`.",
        "Native code that Rankle cannot see into may release a lock that it did not take.",
    ),
    Code(
        "fork-handler",
        "A thread is blocked in a handler that runs at `fork`.",
        "Avoid the fork, or the library's threads: `OPENBLAS_NUM_THREADS=1`.",
        "As a `stall`, the handler may be waiting for work that will end.",
    ),
    Code(
        "sanitizer-blocked",
        "A thread waits for a lock inside a sanitizer's runtime.",
        "Confirm without the sanitizer, then try a newer runtime.",
        "The runtime may be writing a long report.",
    ),
    Code(
        "full-pipe",
        "A writer is blocked on a pipe whose reader waits for the writer.",
        "Read before you wait: `communicate()`, or drain the queue before `join()`.",
    ),
    Code(
        "pool-starved",
        "A task waits for another that no worker is free to run.",
        "Use a second pool for inner tasks.",
    ),
    Code(
        "thread-died task-lost",
        "A rank waits for a thread that has died of an exception, or for a pool's dead worker.",
        "Fix what ended it, and let such an end reach the waiter.",
        "The thread that died may not be the one that was to answer.",
    ),
    Code(
        "thread-blocks-exit",
        "A program has ended, and Python waits for a thread that was never told to stop.",
        "Stop the thread on every path, or make it a daemon.",
    ),
    Code(
        "wait-cycle",
        "Any other cycle of waits.",
        "Move one wait after the step that the next one needs.",
        "Which thread will set an event or write to a socket is inferred.",
    ),
    Code(
        "nobody-to-wake unanswered-wait",
        "Nothing is left to end a wait, or nothing is seen to.",
        "Look for a thread or a child that died, or for a lost wake-up.",
        "A signal, or native code outside Rankle's knowledge, may end it.",
    ),
)
_STALLS = (
    Code(
        "rank-busy rank-asleep",
        "The awaited rank is running, or sleeping, at the given line.",
        "Check that this code can end.",
        "Long work, such as a first checkpoint or evaluation, looks like an endless loop.",
    ),
    Code(
        "rank-stopped", "A signal or a debugger has stopped the rank.", "`kill -CONT`, or detach."
    ),
    Code(
        "blocked-on-file blocked-on-file-lock blocked-on-pipe blocked-on-socket "
        "blocked-on-terminal uninterruptible-sleep",
        "The awaited rank waits for something outside the job.",
        "Check that file, peer, terminal or device.",
        "Slow storage looks the same as dead storage.",
    ),
    Code(
        "actor-idle",
        "Ranks wait for a Ray actor that has no task.",
        "Start the method on every actor before waiting for any, and get each result.",
        "The driver may be about to send the task.",
    ),
    Code(
        "build-lock",
        "A rank waits on the lock file of a JIT extension.",
        "If no build is running, delete the `lock` file.",
        "A build may be under way on another host.",
    ),
    Code(
        "swallowed-exception",
        "A rank, or an `asyncio` task of it, caught an exception and left the common path.",
        "Let the exception end the job.",
        "The handler may be unrelated to the hang.",
    ),
    Code(
        "rank-never-launched nodes-missing init-unfinished",
        "Only part of the job has arrived.",
        "Start as many processes as the world size says.",
        "The rest may be late, or may have started and exited.",
    ),
    Code(
        "rank-behind rank-unresponsive call-never-issued",
        "A log or a dump shows that the awaited rank had not made the call, or did not answer.",
        "Take that rank's stack, or read its log.",
        "Dumps taken at different moments of a healthy job differ in the same way.",
    ),
    Code(
        "never-ended",
        "A run of a hunt or a fuzz took far longer than the others.",
        "Look for a loop that never ends, or raise `--timeout`.",
        "The host may be overloaded.",
    ),
)
_ENDINGS = (
    Code(
        "uncaught-exception uncaught-cpp-exception",
        "An exception ended a rank; the others' errors follow from it.",
        "Fix what raised it.",
        "In a log, a traceback may be of an exception that was caught.",
    ),
    Code(
        "crash",
        "A fatal signal struck, in the given function.",
        "Start from the innermost native frames; a sanitizer shows more.",
        "Memory may have been damaged elsewhere, and earlier.",
    ),
    Code(
        "abort-at-exit",
        "A native thread asked for the GIL after Python had shut down.",
        "Join it first; call `destroy_process_group()`.",
    ),
    Code(
        "killed out-of-memory",
        "A signal from outside ended a rank.",
        "Read `dmesg` and the scheduler's log; use less memory.",
        "The out-of-memory killer may have struck another process at that time.",
    ),
    Code(
        "rank-exited exit-status job-failed",
        "A rank or the command ended, and left no stack.",
        "Read its last output. No rank may leave before its last collective.",
    ),
)
_SETUP = (
    Code(
        "network-fault",
        "TCP data between two addresses is sent again and again, with no answer.",
        "Check links, routes, firewalls and MTUs between them.",
        "If the other end was not seen, its host may be down, or may be no part of the job.",
    ),
    Code(
        "wrong-interface peer-unreachable port-in-use network-error",
        "A connection could not be made, or a transfer failed.",
        "Set `NCCL_SOCKET_IFNAME` and `GLOO_SOCKET_IFNAME`; check the address and the port.",
        "A peer that has exited gives the same errors.",
    ),
    Code(
        "version-mismatch setup-mismatch world-size-mismatch",
        "Ranks disagreed while NCCL connected them.",
        "Use the same releases and settings on every node.",
    ),
    Code(
        "duplicate-gpu duplicate-rank",
        "Two processes claim one GPU or one rank.",
        "Choose the device by the local rank; give each process its own rank.",
    ),
    Code(
        "shared-memory-full shared-memory-failed",
        "NCCL could not get its segment in `/dev/shm`.",
        "Enlarge it: `--shm-size`, or `--ipc=host`.",
    ),
    Code(
        "cuda-error nccl-error",
        "A CUDA call failed inside NCCL, or a warning that Rankle does not know ended a call.",
        "Start from that message, with `NCCL_DEBUG=INFO`.",
        "CUDA reports an earlier kernel's fault at whichever call comes next.",
    ),
)
_RACES = (
    Code(
        "data-race use-after-free destroyed-in-use",
        "ThreadSanitizer saw two accesses with no order between them.",
        "Guard both with one lock, or keep the object alive until its last user is done.",
        "A library built without the sanitizer may order them unseen.",
    ),
    Code(
        "lock-order-inversion",
        "Mutexes were taken in both orders.",
        "Take them in one order.",
        "Another lock may keep the two paths from ever meeting.",
    ),
    Code("sanitizer-report", "Any other warning of the sanitizer's.", "Read its text."),
    Code(
        "wrong-result backend-error",
        "A valid program of `fuzz` got a wrong value, or an exception.",
        "Send the reproducer to the backend's maintainers.",
        "A backend may refuse a combination in words that Rankle does not take for a refusal.",
    ),
)
_UNKNOWN = (
    Code(
        "timed-out peer-lost told-to-stop watchdog-stuck",
        "Only victims' errors were seen.",
        "Give the other ranks' logs, or catch the hang with `rankle run`.",
    ),
    Code(
        "node-silent dump-missing",
        "The waits lead to ranks of a node that did not answer, or that left no dump.",
        "Look at that node; the gaps say what is missing.",
        "Those ranks may be well, and merely out of sight.",
    ),
    Code(
        "waits-for-unseen call-under-way no-call-pending",
        "The waits lead out of sight, or nothing is seen to be missing.",
        "Capture the rest of the job, or capture again in a minute.",
        "A healthy job gives the same picture.",
    ),
)

SECTIONS = {
    "Collectives and messages": _COLLECTIVES,
    "Threads, locks and children": _THREADS,
    "A rank that is late": _STALLS,
    "A rank that has ended": _ENDINGS,
    "The network and the set-up": _SETUP,
    "Races and backends": _RACES,
    "No cause in sight": _UNKNOWN,
}
BY_NAME = {
    name: code for codes in SECTIONS.values() for code in codes for name in code.names.split()
}
