"""What NCCL's warnings mean. PyTorch repeats them after 'Last error:', without NCCL's prefix."""

from dataclasses import dataclass
from enum import Enum
from functools import partial


class Gravity(Enum):
    FAULT = "fault"
    """It states what is wrong."""
    SUSPECT = "suspect"
    """It ends the job, but another rank's failure can bring it about."""
    CONSEQUENCE = "consequence"
    HARMLESS = "harmless"


@dataclass(frozen=True)
class NcclWarning:
    gravity: Gravity
    name: str
    pattern: str
    meaning: str
    """A headline, or the reason to dismiss it. It may use the pattern's groups as fields."""
    code: str = ""
    help: str = ""
    caveat: str = ""
    triggers: tuple[str, ...] = ()
    """Literal text in lower case, by which it is found without the words 'NCCL WARN'."""
    is_local: bool = False
    """The fault is with the process that printed it."""


_fault = partial(NcclWarning, Gravity.FAULT)
_suspect = partial(NcclWarning, Gravity.SUSPECT)
_consequence = partial(NcclWarning, Gravity.CONSEQUENCE)
_harmless = partial(NcclWarning, Gravity.HARMLESS)

SLICE_SIZES = {1 << 20: "Simple", 1 << 15: "LL"}
"""The bytes that each protocol sends at a time in NCCL 2.4 (NVIDIA/nccl issue 238)."""

RESULTS = {
    1: "Unhandled CUDA error",
    2: "System error",
    3: "Internal error",
    4: "Invalid argument",
    5: "Invalid usage",
    6: "Remote process error",
}
"""The errors of ncclResult_t, as RAS words them."""

KERNEL_FAULT = (
    r"device-side assert triggered|illegal (?:memory access|instruction)|misaligned address"
    r"|unspecified launch failure|launch timed out|invalid program counter|hardware stack error"
    r"|operation not supported on global/shared address space|invalid access of peer gpu memory"
)
"""CUDA's errors that a running kernel causes. Every later call of that process returns them."""

_SIZES = r"(?P<sent>\d{1,18}) bytes instead of (?P<expected>\d{1,18})"
_EFA = (
    r"(?:.{0,300}?my host id: (?P<own>i-\w{1,30}))?(?:.{0,300}?peer host id: (?P<peer>i-\w{1,30}))?"
)
_COMPARE = (
    "compare across all ranks: the NCCL version (NCCL_DEBUG=VERSION); `env | grep ^NCCL_` and "
    "/etc/nccl.conf, above all NCCL_PROTO, NCCL_ALGO and NCCL_LL_THRESHOLD; and each "
    "collective's count and dtype (NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,COLL)"
)
_INTERFACE = (
    "set NCCL_SOCKET_IFNAME on every host to an interface that the others can reach (`ip -br addr`)"
)
_RECEIVER = "the receiver prints this, and it does not say which side is wrong"

# The first row that matches wins.
WARNINGS = (
    _fault(
        "truncated",
        rf"message truncated ?: ?receiving {_SIZES}",
        "ranks disagree on a collective's size or on NCCL's protocol settings: "
        "one was sent {sent} bytes instead of {expected}",
        "size-mismatch",
        _COMPARE,
        _RECEIVER,
        triggers=("message truncated",),
    ),
    _fault(
        "setup-truncated",
        # A ring's exchange has two messages, and gives both sizes.
        r"message truncated ?: ?received (?P<sent>\d{1,18}(?:,\d{1,18})?) bytes instead of "
        r"(?P<expected>\d{1,18}(?:,\d{1,18})?)",
        "ranks disagree while NCCL connects them: "
        "a set-up message had {sent} bytes instead of {expected}",
        "setup-mismatch",
        _COMPARE,
        "mixed NCCL versions or settings, or calls in a different order, can do this (inferred)",
    ),
    _fault(
        "ib-size",
        r"collective mismatch error,? local size (?P<sent>\d{1,18}) remote (?:size )?"
        r"(?P<expected>\d{1,18})",
        "ranks disagree on a collective's size or on NCCL's protocol settings: "
        "{sent} bytes against {expected}",
        "size-mismatch",
        _COMPARE,
        "the message does not say which side is wrong",
        triggers=("collective mismatch error",),
    ),
    _fault(
        "disagreement",
        r"message truncated ?: ?receiv|collective mismatch error",
        "ranks disagree on the size of a message that NCCL sent",
        "size-mismatch",
        _COMPARE,
        _RECEIVER,
    ),
    _suspect(
        "order",
        r"mismatched collective detected|your program may be hanging",
        "NCCL suspects that ranks issued different collectives",
        "collective-mismatch",
        "log every call with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL, and explain that log",
        "sends and receives can set off this warning in a correct program",
        triggers=("mismatched collective detected", "your program may be hanging"),
    ),
    _fault(
        "versions",
        r"mismatched nccl version detected",
        "ranks have loaded different versions of NCCL",
        "version-mismatch",
        "install one NCCL on every host; `grep libnccl /proc/PID/maps` shows which one is loaded",
        triggers=("mismatched nccl version",),
    ),
    _fault(
        "duplicate-gpu",
        r"duplicate gpu detected(?: ?: ?rank (?P<one>\d{1,7}) and rank (?P<other>\d{1,7}))?"
        r"|multiple ranks are using the same gpu",
        "two ranks of one communicator use the same GPU",
        "duplicate-gpu",
        "call `torch.cuda.set_device(local_rank)` before the first collective, and start no more "
        "ranks on a host than CUDA_VISIBLE_DEVICES has GPUs",
        triggers=("duplicate gpu detected", "multiple ranks are using the same gpu"),
    ),
    _fault(
        "rank-count",
        r"mismatch in (?:rank count|info) from procs",
        "ranks disagree on how many ranks the communicator has",
        "world-size-mismatch",
        "give every rank the same world size, and create groups in the same order on all of them",
        triggers=("mismatch in rank count", "mismatch in info from procs"),
    ),
    _fault(
        "duplicate-rank",
        r"rank (?P<member>\d{1,7}) of \d{1,7} ranks has already checked in",
        "two processes claim to be rank {member} of one communicator",
        "duplicate-rank",
        "give each node its own node rank, and end any process left from an earlier run",
        triggers=("has already checked in",),
    ),
    _fault(
        "no-interface",
        r"no socket interface found|net/socket ?: no (?:usable listening )?interface found",
        "NCCL found no network interface to use",
        "wrong-interface",
        _INTERFACE,
        triggers=("no socket interface found",),
        is_local=True,
    ),
    _fault(
        "shm",
        r"failed to extend /dev/shm(?!.{0,120}error: (?!no ))|posix_fallocate failed ?: no space"
        r"|while creating shared memory segment.{0,200}no space left",
        "/dev/shm is full: NCCL could not allocate its shared memory",
        "shared-memory-full",
        "enlarge /dev/shm (`docker run --shm-size=8g`; in Kubernetes, an emptyDir with "
        "`medium: Memory`); `df -h /dev/shm` shows its size",
        triggers=("/dev/shm/nccl-", "while creating shared memory segment"),
        is_local=True,
    ),
    _suspect(
        "shm-other",
        r"while (?:creating|attaching to) shared memory segment|failed to extend /dev/shm",
        "NCCL could not set up a segment of shared memory",
        "shared-memory-failed",
        "check `df -h /dev/shm`, and that the ranks of a host share one /dev/shm",
    ),
    _suspect(
        "pinned-memory",
        r"call to ibv_(?:reg_mr|create_[cq][qp])\w{0,20} failed",
        "NCCL could not register memory with the InfiniBand adapter",
        "network-error",
        "check that `ulimit -l` is unlimited inside the job",
        triggers=("call to ibv_reg_mr", "call to ibv_create_"),
        is_local=True,
    ),
    _suspect(
        "efa-memory",
        r"NET/OFI unable to register memory",
        "NCCL could not register memory with the EFA adapter",
        "network-error",
        "check that `ulimit -l` is unlimited, and that libfabric and its plug-in fit this NCCL",
        is_local=True,
    ),
    _consequence(
        "peer-closed",
        r"connection closed by remote(?: peer)?(?: (?P<peer>[\w.:%-]{1,100}))?",
        "the peer had already exited or aborted",
        triggers=("closed by remote peer",),
    ),
    _consequence(
        "remote-error",
        r"nccl hit async error(?: on rank \d{1,7})?: remote process exited",
        "a peer had ended, or the link to it failed",
        triggers=("nccl hit async error",),
    ),
    _suspect(
        "unreachable",
        r"connect to (?P<peer>[\w.:%-]{1,100})(?:<\d{1,5}>)? (?:failed|returned)"
        r"|socket(?:start|poll)connect|call to connect (?:failed|timeout)",
        "NCCL could not connect to a peer",
        "peer-unreachable",
        f"check that the peer was still alive; then {_INTERFACE}, and check routes and firewalls",
        "a wrong interface, a firewall and a peer that has exited all look like this",
        triggers=("socketstartconnect", "socketpollconnect", "exceeded error retry count"),
    ),
    _harmless(
        "stray-client",
        r"wrong magic|socket magic mismatch",
        "something outside the job connected to one of NCCL's ports; that is no rank's fault, but "
        "if the job hung right then, keep scanners and health probes off those ports",
        triggers=("wrong magic", "socket magic mismatch"),
    ),
    _consequence(
        "ib-flushed",
        r"got completion.{0,200}?(?:with error |status=(?:\w{1,40}\(|\(\w{1,40}\))?)5\b",
        "the adapter dropped queued work after an earlier error",
    ),
    _suspect(
        "ib-retries",
        r"got completion(?: from peer (?P<peer>[\w.:%-]{1,100}))?.{0,200}?"
        r"(?:with error |status=(?:\w{1,40}\(|\(\w{1,40}\))?)12\b",
        "an InfiniBand or RoCE peer did not answer, and the retries ran out",
        "network-error",
        "check that the peer was still alive. If this came at first contact, check NCCL_IB_HCA, "
        "NCCL_IB_GID_INDEX and the routes with `ib_write_bw`; if later, the links with `ibstat`",
        "the fault is in the fabric or with the peer, not with the rank that reports it",
    ),
    _suspect(
        "ib-completion",
        r"got completion (?:from peer (?P<peer>[\w.:%-]{1,100})|with (?:error|status))",
        "an InfiniBand or RoCE transfer failed",
        "network-error",
        "look at `dmesg` and `ibstat` on both hosts; NCCL_IB_DISABLE=1 shows if the fabric is why",
        triggers=("got completion ",),
    ),
    _suspect(
        "ib-fatal",
        r"async fatal event",
        "an InfiniBand adapter reported a fatal event",
        "network-error",
        "look at `dmesg` and `ibstat` on that host",
        triggers=("async fatal event",),
    ),
    _suspect(
        "efa-unreachable",
        rf"NET/OFI .{{0,200}}?(?:handshake failed|unreachable remote|never received a resp){_EFA}",
        "EFA traffic never got through to a peer",
        "network-error",
        "give the nodes one subnet, and a security group that is open to and from itself",
        triggers=("completed with error",),
    ),
    _suspect(
        "efa-unresponsive",
        rf"NET/OFI .{{0,200}}?unresponsive (?:receiver|remote){_EFA}",
        "an EFA peer stopped answering",
        "network-error",
        "check that the peer's process was still alive; if it was, check its instance",
        "the fault is with the peer, not with the rank that reports it",
    ),
    _harmless(
        "ib-port-down",
        r"(?:(?P<port>\w{1,20}:\d{1,2}) )?got (?:non-fatal )?async (?:error )?event ?: ?port error",
        "a port went down, which NCCL survives unless a transfer then fails",
    ),
    _harmless(
        "ib-event",
        r"got (?:non-fatal )?async (?:error )?event",
        "a port changed its state, which NCCL survives unless a transfer then fails",
    ),
    _suspect(
        "cuda",
        r"cuda failure (?:\d{1,5} )?'(?P<error>[^']{1,120})",
        "a CUDA call inside NCCL failed with '{error}'",
        "cuda-error",
        "run with CUDA_LAUNCH_BLOCKING=1 to find the call, and look for Xid lines in `dmesg`; "
        "if memory ran out, leave some free for NCCL's buffers",
        "CUDA can report an earlier kernel's error here",
        triggers=("cuda failure",),
        is_local=True,
    ),
    _harmless(
        "no-infiniband",
        r"failed to open libibverbs|net/ib ?: no device found",
        "NCCL falls back to sockets when there is no InfiniBand",
        triggers=("failed to open libibverbs", "net/ib : no device found"),
    ),
    _consequence(
        "socket",
        r"socket (?:recv|send) failed|call to (?:recv|send|write|read).{0,120} failed"
        r"|\[(?:proxy )?service[^\]]{0,30}\]|error encountered progressing|proxy call to rank"
        r"|connection reset by peer|broken pipe",
        "NCCL's sockets fail once either end has given up",
    ),
)
BY_NAME = {warning.name: warning for warning in WARNINGS}
