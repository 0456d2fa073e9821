"""CUDA's errors that are not a kernel's own fault."""

from rankle.frameworks.nvidia.memory import out_of_memory
from rankle.knowledge.errors import KnownError, Meaning
from rankle.model.report import Blame

_RUN_ELSEWHERE = "run again without that host; `dmesg | grep Xid` there names the GPU"

ERRORS = (
    KnownError(
        "ECC",
        ("uncorrectable ecc error", "cuda_error_ecc_uncorrectable", "cudaerroreccuncorrectable"),
        Meaning("has met an uncorrectable ECC error in GPU memory", Blame.HARDWARE, _RUN_ELSEWHERE),
        r"error encountered|cuda_?error_?ecc",
    ),
    KnownError(
        "NVLink",
        ("uncorrectable nvlink error", "cuda_error_nvlink_uncorrectable"),
        Meaning(
            "has met an uncorrectable NVLink error",
            Blame.HARDWARE,
            _RUN_ELSEWHERE,
            facts=["the error names no link or GPU, and may strike every rank of the node"],
        ),
        r"error detected|cuda_error",
    ),
    KnownError(
        "GPU lost",
        ("gpu is lost", "gpuislost", "gpu requires reset"),
        Meaning("has lost its GPU", Blame.HARDWARE, _RUN_ELSEWHERE),
        r"(?i:nvml|cuda).{0,200}(?:lost|requires reset)",
    ),
    KnownError(
        "GPU memory",
        (
            *("cuda out of memory", "hip out of memory", "error: out of memory"),
            *("cuda_error_out_of_memory", "_status_alloc_failed", "resource_exhausted: "),
            *("[cuda]: out of memory", "_bfc) ran out of memory"),
        ),
        out_of_memory,
        r"CUDA|HIP|GPU_\d|CUBLAS|CUDNN|RESOURCE_EXHAUSTED: .{0,80}(?:memory|allocat)",
    ),
    KnownError(
        "no such GPU",
        (
            *("invalid device ordinal", "no cuda gpus are available", "no gpus found"),
            *("no cuda-capable device is detected", "found no nvidia driver"),
        ),
        Meaning(
            "has asked for a GPU that it does not have",
            Blame.CONFIGURATION,
            "start no more ranks on a host than it has GPUs, and check CUDA_VISIBLE_DEVICES",
        ),
        r"Error",
    ),
    KnownError(
        "driver mismatch",
        (
            *("driver version is insufficient", "no kernel image is available"),
            *("driver/library version mismatch", "nvidia driver on your system is too old"),
            *("unsupported display driver", "compiled with an unsupported toolchain"),
        ),
        Meaning(
            "has CUDA libraries that do not fit its driver or its GPU",
            Blame.CONFIGURATION,
            "compare `nvidia-smi` with the build's CUDA version and architectures",
        ),
    ),
    KnownError(
        "GPU unavailable",
        ("busy or unavailable", "system not yet initialized", "cuda unknown error - this may"),
        Meaning(
            "could not start to use its GPU",
            Blame.INFRASTRUCTURE,
            "see `nvidia-smi` on that host: another process, or a fabric manager that is down",
        ),
        r"Error.{0,400}CUDA|CUDA.{0,400}Error",
    ),
)
