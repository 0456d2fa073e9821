"""What the operating system's errors say about whose fault a failure is."""

import re
from collections.abc import Collection

from rankle.knowledge.errors import KnownError, Meaning
from rankle.model.report import Blame

SHARED_MEMORY_ADVICE = (
    "enlarge /dev/shm (`docker run --shm-size=8g`; in Kubernetes, an emptyDir with "
    "`medium: Memory`), or use fewer loader workers; `df -h /dev/shm` shows its size"
)
_INCOMPLETE = "a file that was being written, such as a checkpoint, is incomplete"
_CACHES = re.compile(r"triton|torchinductor|_inductor|torch_extensions|[./]cache", re.IGNORECASE)


def _stale(words: str, pids: Collection[int]) -> Meaning:
    advice = "run again; if it recurs, see that no other node replaces files that this one reads"
    if _CACHES.search(words):
        advice = "keep compilers' caches on a local disk: TRITON_CACHE_DIR, TORCHINDUCTOR_CACHE_DIR"
    fact = "another node replaced or removed the file, or the file server restarted"
    phrase = "has got a stale handle from a shared file system (NFS)"
    return Meaning(phrase, Blame.INFRASTRUCTURE, advice, facts=[fact])


ERRORS = (
    KnownError(
        "shared memory full",
        ("no space left on device", "unable to allocate shared memory", "insufficient shared mem"),
        Meaning("has run out of shared memory", Blame.RESOURCES, SHARED_MEMORY_ADVICE),
        r"(?<!NCCL WARN )(?:/dev/shm(?!/nccl)|</torch_|\(shm\))",
    ),
    KnownError(
        "disk full",
        ("no space left on device",),
        Meaning(
            "has found the disk full",
            Blame.RESOURCES,
            "free some space, or write elsewhere; see `df -h` and `df -i`, or `lfs df` on Lustre",
            facts=[_INCOMPLETE],
        ),
        r"^(?!.*(?:/dev/shm|shared memory|fallocate))",
    ),
    KnownError(
        "quota",
        ("disk quota exceeded",),
        Meaning(
            "has used up the disk quota",
            Blame.RESOURCES,
            "delete old checkpoints, or ask for more; a quota counts files as well as bytes",
            facts=[_INCOMPLETE],
        ),
    ),
    KnownError("stale handle", ("stale file handle", "stale nfs file handle"), _stale),
    KnownError(
        "file system",
        (
            *("] input/output error", "remote i/o error", "(os error 5)"),
            *("[errno 107] transport endpoint", "cannot send after transport endpoint shutdown"),
        ),
        Meaning(
            "has got an error from its file system",
            Blame.INFRASTRUCTURE,
            "check the mount and `dmesg` on that host, and run again",
        ),
    ),
    KnownError(
        "no permission",
        ("[errno 13] permission denied", "[errno 30] read-only file system"),
        Meaning(
            "may not use a file",
            Blame.CONFIGURATION,
            "check that path's owner and mode, and how it is mounted on that host",
        ),
    ),
    KnownError(
        "host memory",
        (
            *("cannot allocate memory", "can't allocate memory", "std::bad_alloc"),
            *("_arraymemoryerror", "memoryerror: ", "defaultcpuallocator: not enough memory"),
        ),
        Meaning(
            "has run out of host memory",
            Blame.RESOURCES,
            "use less (smaller batches, fewer loader workers), or ask for more; check `ulimit -a`",
        ),
        r"^(?!.*(?:OutOfMemoryError|NCCL|ibv_))",
    ),
    KnownError(
        "open files",
        ("too many open files", "received 0 items of ancdata"),
        Meaning(
            "has too many files open",
            Blame.RESOURCES,
            "raise `ulimit -n`; if the count only grows, find what is not closed",
        ),
    ),
    KnownError(
        "threads",
        ("can't start new thread", "thread creation failed", "pthread_create failed"),
        Meaning(
            "could not start a thread",
            Blame.RESOURCES,
            "raise `ulimit -u` or the container's limit on pids, or set OMP_NUM_THREADS lower",
        ),
    ),
    KnownError(
        "unknown host",
        ("gaierror: ",),
        Meaning(
            "could not resolve a host's name",
            Blame.CONFIGURATION,
            "use an address, or mend DNS or /etc/hosts; `getent hosts NAME` tests it",
        ),
    ),
    KnownError(
        "not installed",
        ("modulenotfounderror: ", "cannot open shared object file", ": undefined symbol: "),
        Meaning(
            "lacks a package or a library",
            Blame.CONFIGURATION,
            "install it, in the same version on every node, and check which environment is active",
        ),
        r"^[\w.]*Error: ",
    ),
    KnownError(
        "no script",
        (": can't open file '",),
        Meaning(
            "could not open its script",
            Blame.CONFIGURATION,
            "check the path, the working directory, and that every node has that file",
        ),
    ),
    KnownError(
        "remote service",
        (
            *(" server error: ", "429 client error", "max retries exceeded with url"),
            *("readtimeout", "endpointconnectionerror", "(slowdown)", "(serviceunavailable)"),
            *("chunkedencodingerror", "(internalerror) when calling"),
        ),
        Meaning(
            "could not get an answer from a service outside the job",
            Blame.INFRASTRUCTURE,
            "run again; fetch what the job needs beforehand, or retry such requests",
        ),
        r"^[\w.]+: (?!.*(?:localhost|127\.0\.0\.1))",
    ),
)
