"""NCCL, the backend for NVIDIA GPUs."""

import re

from rankle.knowledge.framework import Backend, Framework, Package, Symptom
from rankle.model.threads import Call, CallKind, Thread

DATA_TYPES = (
    *("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"),
    *("bfloat16", "float8_e4m3", "float8_e5m2"),
)
"""ncclDataType_t in nccl.h."""

_ENTRY = re.compile(
    r"p?(nccl(?:CommInit(?:Rank|All)\w{0,10}|CommSplit|CommDestroy|CommFinalize|GroupEnd|AllReduce"
    r"|AllGather|ReduceScatter|Reduce|Broadcast|Bcast|AlltoAll|Send|Recv))\b"
)
# Besides those that wait by design: memory is freed only when the device is idle, and a launch
# waits while the driver's queue is full. A query, such as a watchdog's, is none of these.
_WAITS_FOR_GPU = re.compile(
    r"_{0,2}(cu(?:da)?(?:(?:Stream|Event|Device|Ctx)Synchronize|StreamWaitEvent"
    r"|(?:Graph)?Launch[A-Za-z]*|Free[A-Za-z]*|Malloc[A-Za-z]*|HostAlloc"
    r"|Mem(?:cpy|set|Free|Alloc|Unmap)[A-Za-z0-9]*))(?:_\w+)?\b"
)
_POLLS_FOR_GPU = r"c10d::(\w+::)*WorkNCCL::(wait|synchronize)"
"""Under TORCH_NCCL_BLOCKING_WAIT."""


def call_of(thread: Thread) -> Call | None:
    """A collective only queues a kernel, so its caller blocks later, waiting for the GPU.

    NCCL's own calls block while they connect ranks. Neither kind says which collective is awaited.
    """
    for shape in (_ENTRY, _WAITS_FOR_GPU):
        for frame in reversed(thread.native):
            if match := shape.match(frame.function):
                return Call(CallKind.PENDING, match[1], polls=True)
    return None


FRAMEWORK = Framework(
    before=("mpi",),
    packages=(Package("nccl", must_agree=True, library=r"libnccl\.so", banner="NCCL version "),),
    backends=(Backend("nccl"),),
    # `bootstrapRoot` is not here: it ends once every rank has checked in, so it is never idle.
    native_rests=(
        r"^(ncclProxyService(UDS)?|ncclProxyGetPostedOps|persistentSocketThread|rasThreadMain)\b",
        r"^(ncclIb\w*AsyncThreadMain|(wrap_|_*)ibv_get_async_event)",
        r"^c10d::ProcessGroupNCCL::(watchdogHandler|heartbeatMonitor|\w+::runLoop)\b",
        r"^c10d::nccl2::ProcessGroupNCCL::timeoutWatchdog\b",
    ),
    device_libraries=(r"^lib(cuda|cudart|nccl|amdhip64|hsa-runtime64|rccl)[.-]",),
    # By name too, since the CUDA runtime is often linked into another library.
    device_waits=(_ENTRY.pattern, _WAITS_FOR_GPU.pattern, _POLLS_FOR_GPU),
    spinning_libraries=(r"lib(cuda|nccl)\b",),
    # No transports: NCCL's proxy threads spin just as hard in a hang as in a transfer.
    call_of=call_of,
    symptoms=(
        (Symptom.PEER_LOST, r"Connection closed by remote peer"),
        (Symptom.PEER_LOST, r"remote process exited or there was a network error|ncclRemoteError"),
        (Symptom.TOLD_TO_STOP, r"NCCL communicator was aborted"),
    ),
    agreed_settings=(
        *("NCCL_PROTO", "NCCL_ALGO", "NCCL_LL_THRESHOLD", "NCCL_NET_OVERHEAD", "NCCL_CROSS_NIC"),
        *("NCCL_NVLS_ENABLE", "NCCL_BUFFSIZE", "NCCL_NET", "NCCL_IB_DISABLE", "NCCL_P2P_DISABLE"),
        *("NCCL_SHM_DISABLE", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_COLLNET_ENABLE"),
        *("NCCL_SOCKET_MAGIC", "NCCL_LL_BUFFSIZE", "NCCL_LL128_BUFFSIZE", "NCCL_NTHREADS"),
        *("NCCL_THREAD_THRESHOLDS", "NCCL_TREE_THRESHOLD", "NCCL_MIN_NRINGS", "NCCL_MAX_NRINGS"),
        *("NCCL_P2P_LL_THRESHOLD", "NCCL_P2P_NET_CHUNKSIZE", "NCCL_PXN_DISABLE"),
    ),
    local_settings=(
        *("NCCL_SOCKET_IFNAME", "NCCL_IB_HCA", "NCCL_DEBUG", "CUDA_VISIBLE_DEVICES"),
        "CUDA_LAUNCH_BLOCKING",
    ),
)
